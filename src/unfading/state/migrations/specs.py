"""Earlier forms of the Spec that is stored beside a learner."""

from unfading.state.migrations.stored import Stored


def upgrade_spec(spec: Stored) -> None:
    """Until format 3 it had a `target`. In format 1 that and its recipe's name told its kind."""
    target = spec.pop("target", None)
    if "kind" in spec:
        return
    if target == "labels":
        spec["kind"] = "class" if spec["recipe"].endswith("-classes") else "labels"
    else:
        spec["kind"] = "numbers"
