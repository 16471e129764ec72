"""Earlier models of `learn`, and their folders."""

import numpy as np

from unfading.state.migrations.specs import upgrade_spec
from unfading.state.migrations.stored import Stored

OBSOLETE_FILES = ("refused.safetensors",)  # in which format 3 kept the rows of refused batches


def generation_of(stem: str) -> int | None:
    """The number of a copy in `earlier/`. Format 3 named one after the generation that followed."""
    if stem.isdecimal():
        return int(stem)
    following = stem.removeprefix("before-fresh-")
    return int(following) - 1 if following.isdecimal() else None


def upgrade_model(content: Stored, written_at: float) -> None:
    """A model of `learn`, as it was stored in any format."""
    if "record" in content:
        return
    upgrade_spec(content["spec"])
    _upgrade_reading(content["reading"], written_at)
    _upgrade_batches(content["batches"])
    settings = content.pop("split", {})
    if "undo_steps" in content:
        settings["undo_steps"] = content.pop("undo_steps")
    content["record"] = {
        "reading": content.pop("reading"),
        "settings": settings,
        "metrics": content.pop("metrics", {}),
        "parents": content.pop("parents"),
        "follows_parents": content.pop("follows_parents", False),
        "renamed": content.pop("renamed", []),
        "former_names": content.pop("former_names", {}),
    }
    content["class_rows"] = [_rows_of(name, content["batches"]) for name in content["classes"]]
    content.setdefault("least_targets", None)
    content.setdefault("added_inputs", 0)


def _upgrade_reading(reading: Stored, written_at: float) -> None:
    reading["last_learned"] = written_at
    if "backbone" in reading and "pooling" not in reading:
        reading["pooling"] = 1 if reading.pop("pools_as_format_1", True) else 2
    if "habits" in reading:
        reading["detected_formats"] = reading.pop("habits")
    if "encoder" not in reading:
        return
    reading.setdefault("text_prefix", "")
    if isinstance(reading["encoder"], list):
        reading["encoder"] = {"features": reading["encoder"], "added": []}
    features = reading["encoder"]["features"]
    for feature in features:
        feature["has_trend"] = feature["kind"] == "date"
    texts = [feature["name"] for feature in features if feature["kind"] == "text"]
    # Only --categories makes categories of a column that holds nothing but numbers.
    reading["named_categories"] = [
        name for name in texts if name not in reading.get("verbatim", ())
    ]
    reading["gaps"] = {feature["name"]: 0.5 for feature in features}  # for want of the true share


def _upgrade_batches(batches: list[Stored]) -> None:
    for batch in batches:
        for key in ("on_arrival", "learned_at", "when_learned", "now", "reference", "sketch"):
            batch.setdefault(key, None)
        batch["name"], batch["y"] = str(batch["name"]), np.array(batch["y"])
    # --max-drop ignored the batches from before a lasting change. It guards them from now on.
    start = max((i for i, batch in enumerate(batches) if batch.get("starts_anew")), default=0)
    for batch in batches[:start]:
        batch["reference"] = None


def _rows_of(name: str, batches: list[Stored]) -> float:
    """A class's training rows, as the held-out rows let one estimate them."""
    held = (batch for batch in batches if len(batch["y"]))
    return max(sum(float(np.mean(b["y"] == name)) * b["learned_rows"] for b in held), 1.0)
