"""Plain training on each task in turn."""

from unfading.learners.gradient.learner import GradientLearner


class Naive(GradientLearner):
    """Plain training on each task in turn: the lower baseline."""

    name = "naive"
    starts_plainly = True
