"""Earlier models of `learn`."""

from unfading.state.migrations.gradient import kind_of_spec
from unfading.state.migrations.stored import Stored


def upgrade_model(content: Stored) -> None:
    """A model of `learn`, as it was stored in any format."""
    reading = content["reading"]
    content.setdefault("follows_parents", False)  # format 1 only scored by its hierarchy
    if "kind" not in content["spec"]:
        has_classes = content["spec"]["target"] == "labels"
        content["spec"]["kind"] = (
            kind_of_spec(content["spec"]["recipe"]) if has_classes else "numbers"
        )
    if "backbone" in reading and "pooling" not in reading:
        reading["pooling"] = 1 if reading.pop("pools_as_format_1", True) else 2
    if "habits" in reading:
        reading["detected_formats"] = reading.pop("habits")
    if "encoder" in reading:
        reading.setdefault("text_prefix", "")
        if isinstance(reading["encoder"], list):
            reading["encoder"] = {"features": reading["encoder"], "added": []}
    for batch in content["batches"]:
        for key in ("on_arrival", "learned_at", "when_learned", "now", "reference", "sketch"):
            batch.setdefault(key, None)
        batch["name"] = str(batch["name"])
