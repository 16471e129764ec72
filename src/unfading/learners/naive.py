"""Plain training on each task in turn."""

from unfading.learners.gradient import GradientLearner


class Naive(GradientLearner):
    """Plain training on each task in turn: the lower baseline."""

    name = "naive"
