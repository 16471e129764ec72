"""Is this the backbone that a model was made with? What it computes decides, not its names."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unfading.errors import InputError
from unfading.features.backbone import Backbone, probes_agree
from unfading.features.registry import is_patches


@dataclass(frozen=True)
class KnownBackbone:
    probe: list[list[float]] | None  # its features of fixed inputs
    hash_of_weights: str  # all that a model of 0.2.0 has
    last_learned: float  # when the model's file was written, in seconds since 1970


def checked_probe(
    backbone: Backbone, known: KnownBackbone, warnings: list[str]
) -> list[list[float]]:
    """The probe for the model to keep. Refuses another backbone."""
    other = InputError(f"The backbone {backbone.name} is not the one this model was made with.")
    probe = backbone.cached_probe
    if known.probe is not None:
        if not probes_agree(probe, np.array(known.probe)):
            raise other
        return known.probe
    if known.hash_of_weights not in ("", backbone.hash_of_weights):
        # The hash also changes when transformers renames the weights, so it proves nothing.
        if is_patches(backbone.name) or _last_changed(Path(backbone.name)) > known.last_learned:
            raise other
        warnings.append(
            f"Cannot confirm that {backbone.name} is the backbone that this model was made with: "
            "0.2.0 knew it by the names of its weights, which change with transformers. From the "
            "next `learn` on, it is known by what it computes."
        )
    return list(probe.tolist())


def _last_changed(folder: Path) -> float:
    files = [*folder.rglob("*.safetensors"), *folder.rglob("*.bin")] if folder.is_dir() else []
    return max((file.stat().st_mtime for file in files), default=0.0)
