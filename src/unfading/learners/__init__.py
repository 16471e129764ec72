"""The methods. Each loads on first use."""

from unfading.lazy import lazy_exports
from unfading.learners.estimator import Estimator
from unfading.learners.registry import METHODS, make

_HOMES = {place.partition(".")[2]: "." + place.partition(".")[0] for place in METHODS.values()}
_HOMES |= {"GradientLearner": ".base.gradient"}
_HOMES |= dict.fromkeys(["Batch", "Plan", "Rows"], "..training.plan")

__all__ = ["Estimator", "make"]
__all__ += _HOMES
__getattr__ = lazy_exports(__name__, _HOMES)
