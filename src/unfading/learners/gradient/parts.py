"""The jobs that only one method of a combination can do. See `needs_alone`."""

REPLAY = "the stored rows"
PENALTY = "the penalty on the weights"
DISTILLATION = "distillation from the previous model"
