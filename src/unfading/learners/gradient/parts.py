"""How gradient methods work as the parts of one learner.

The parts form a chain. When a part calls `super().plan(lesson)`, the call goes on to the next
part, and only the last one reaches the plain implementation. Each part has its own settings and
attributes. The `Shared` attributes, such as the model, belong to the whole.
"""

from collections.abc import Callable
from functools import wraps
from itertools import combinations
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

Value = TypeVar("Value")
Arguments = ParamSpec("Arguments")

# The jobs that only one part of a learner can do.
REPLAY = "the stored rows"
PENALTY = "the penalty on the weights"
DISTILLATION = "distillation from the previous model"
_FORMER_NAMES = {"the penalty": PENALTY, "the teacher": DISTILLATION}
_UNSET: Any = object()


class Shared(Generic[Value]):
    """An attribute that is kept in the whole learner, whichever part reads or writes it."""

    def __init__(self, default: Value = _UNSET) -> None:
        self.default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, part: Any, owner: type | None = None) -> Value:
        if part is None:
            return self.default
        value: Value = vars(whole_of(part)).get(self.name, self.default)
        if value is _UNSET:
            raise AttributeError(f"{part.name} has no {self.name} until it is started")
        return value

    def __set__(self, part: Any, value: Value) -> None:
        vars(whole_of(part))[self.name] = value


def whole_of(part: Value) -> Value:
    """The combination that a method is part of, or else the method itself."""
    whole: Value = vars(part).get("_whole", part)
    return whole


def passed_on(
    hook: Callable[Concatenate[Any, Arguments], Value],
) -> Callable[Concatenate[Any, Arguments], Value]:
    """Marks a plain implementation that runs only when no later part is left to call."""

    @wraps(hook)
    def call(self: Any, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Value:
        following = vars(self).get("_next_part")
        if following is None:
            return hook(self, *arguments, **keywords)
        value: Value = getattr(following, hook.__name__)(*arguments, **keywords)
        return value

    return call


def conflict(methods: list[Any]) -> str | None:
    """Why these methods cannot be the parts of one learner, if they cannot."""
    for first, second in combinations(methods, 2):
        refusal = f"{first.name} and {second.name} cannot combine"
        jobs = [job for job in jobs_of(first) if job in jobs_of(second)]
        if issubclass(first, second) or issubclass(second, first):
            job = f", so both do the same job, {jobs[0]}" if jobs else ""
            return f"{refusal}: one of them holds the other already{job}."
        if jobs:
            return f"{refusal}: both do the same job, {jobs[0]}."
        if set(first.targets).isdisjoint(second.targets):
            return f"{refusal}: they learn different targets."
    return None


def jobs_of(method: Any) -> list[str]:
    return [_FORMER_NAMES.get(job, job) for job in method.needs_alone]
