"""The gate that is always on: is a batch broken? Drift and new classes are not faults.

Each check needs far more than drift would bring, and names its cause in plain words.
"""

from unfading.updating.gate import inputs, labels, order, skill, targets
from unfading.updating.gate.arrival import Arrival

_OF_NUMBERS = (targets.constant, targets.other_units, targets.negated)
_OF_CLASSES = (labels.misspelled, labels.vanished, labels.exchanged)
_OF_BOTH = (
    inputs.emptied,
    inputs.other_units,
    order.sorted_alone,
    order.inverted,
    order.slipped,
    skill.unrelated,
)


def why_broken(arrival: Arrival) -> str | None:
    own = _OF_NUMBERS if arrival.batch.y.ndim == 2 else _OF_CLASSES
    return next(filter(None, (check(arrival) for check in (*own, *_OF_BOTH))), None)
