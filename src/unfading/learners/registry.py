"""Methods by name. A new one is a file here, a line in METHODS and a line in __init__.pyi."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from unfading import learners
from unfading.contract import Learner
from unfading.errors import InputError, UnfadingError, unknown_name
from unfading.learners.estimators.estimator import Estimator, is_estimator
from unfading.runtime.isolation import isolated, seed_globals
from unfading.settings.base import parse_settings
from unfading.usercode.loading import load_object

METHODS = {
    "naive": "Naive",
    "ewc": "EWC",
    "si": "SI",
    "mas": "MAS",
    "lwf": "LwF",
    "replay": "Replay",
    "der": "DER",
    "er-ace": "ERACE",
    "mir": "MIR",
    "gem": "GEM",
    "agem": "AGEM",
    "gdumb": "GDumb",
    "icarl": "ICaRL",
    "bic": "BiC",
    "wa": "WA",
    "icarl-cnn": "ICaRLCNN",
    "icarl-norm": "ICaRLNorm",
    "lucir": "LUCIR",
    "ncm": "NCM",
    "ranpac": "RanPAC",
    "fecam": "FeCAM",
    "ridge": "Ridge",
    "unmix": "Unmix",
    "lineage": "Lineage",
    "boosting": "Boosting",
    "joint": "Joint",
}
ALIASES = {"finetune": "naive", "er": "replay"}


def split_method(text: str) -> tuple[str, dict[str, Any]]:
    """`replay:keep=64` or `file.py::Class:rate=2`, as a name and its settings."""
    # A path may hold a colon, and so may a setting: the settings start at the last before an "=".
    head = text.partition("=")[0] if "=" in text else text
    source, separator, _ = head.rpartition("::")
    name, _, settings = text[len(source + separator) :].partition(":")
    name = source + separator + name.strip()
    return "+".join(ALIASES.get(part, part) for part in method_parts(name)), parse_settings(
        settings
    )


def method_parts(name: str) -> list[str]:
    """`ewc+mine.py::Mine` is two methods, but a path may hold a plus too."""
    parts: list[str] = []
    for piece in name.split("+"):
        if parts and "::" in name and "::" not in parts[-1] and parts[-1] not in METHODS | ALIASES:
            parts[-1] += f"+{piece}"
        else:
            parts.append(piece.strip())
    return parts


@dataclass(frozen=True)
class Combined:
    """Gradient methods that can train together. Call it with settings, as you would a class."""

    name: str
    classes: tuple[Any, ...]

    def __call__(self, **settings: Any) -> Learner:
        from unfading.learners.gradient.combination import Combination

        return Combination(self.name, self.classes, **settings)

    def __mro_entries__(self, bases: tuple[object, ...]) -> tuple[type, ...]:
        raise InputError(
            f"{self.name} is not a class. Subclass one of its methods, and give that to combine()."
        )


def combine(*methods: str | type[Learner] | Combined, name: str | None = None) -> Combined:
    """Several gradient methods as one. `combine(EWC, Replay)()` is `make("ewc+replay")`."""
    from unfading.learners.gradient.combination import conflict

    given: list[Any] = [method_class(m) if isinstance(m, str) else m for m in methods]
    if len(given) < 2 or not all(isinstance(each, type | Combined) for each in given):
        raise InputError("combine takes two or more classes or names: combine(EWC, 'replay').")
    classes = [part for each in given for part in _classes_of(each)]
    names = [getattr(each, "name", each.__name__) for each in classes]
    for each, own in zip(classes, names, strict=True):
        if not issubclass(each, learners.GradientLearner):
            raise InputError(f"{'+'.join(names)} cannot combine: {own} is not a gradient method.")
    if reason := conflict(classes):
        raise InputError(reason)
    return Combined(name if name else "+".join(names), tuple(classes))


def _classes_of(method: Any) -> tuple[Any, ...]:
    return method.classes if isinstance(method, Combined) else (method,)


def is_shipped(name: str) -> bool:
    return all(part in METHODS for part in name.split("+"))


def method_class(name: str) -> Any:
    if len(parts := method_parts(name)) > 1:
        return combine(*parts)
    if "::" in name:
        return load_object(name)
    name = ALIASES.get(name, name)
    if name.endswith(".py"):
        raise InputError(f"Name the class too: {name}::Class.")
    if name not in METHODS:
        raise unknown_name("method", name, [*METHODS, *ALIASES])
    return getattr(learners, METHODS[name])


def make_seeded(method: str, seed: int, settings: dict[str, Any]) -> Learner:
    """A user's __init__ may draw random weights, which must follow the run's seed."""
    name = split_method(method)[0]
    if "::" not in name:
        return make(method, **settings)
    method_class(name)  # its imports come first, so that their generators are seeded too
    with isolated():
        seed_globals(seed, "build")
        return make(method, **settings)


def make(method: str, /, **settings: Any) -> Learner:
    """A learner from its command-line spelling, such as `make("replay:keep=64")`."""
    name, spelled = split_method(method)
    settings = spelled | settings
    found = method_class(name)
    if isinstance(found, Combined):
        return found(**settings)
    if inspect.isfunction(found):
        return _from_function(name, found, settings)
    if is_estimator(found) and not (isinstance(found, type) and issubclass(found, Learner)):
        return Estimator(found() if isinstance(found, type) else found, **settings)
    if not (isinstance(found, type) and issubclass(found, Learner)):
        message = f"{name} is not a subclass of unfading.Learner."
        if hasattr(found, "forward"):
            message += f" For a network, use -m naive:network={name}."
        raise InputError(message)
    for needed in ("learn", "predict"):
        if getattr(found, needed) is getattr(Learner, needed):
            raise InputError(f"{name} has no {needed} method.")
    signature = inspect.signature(found.__init__)
    try:
        signature.bind(None, **settings)
    except TypeError as error:
        accepted = list(signature.parameters)[1:]
        unknown = [key for key in settings if key not in accepted]
        if unknown:
            raise unknown_name("setting", unknown[0], accepted, f" of {found.name}") from None
        raise InputError(f"Cannot make {name}: {error}.") from None
    return found(**settings)


def _from_function(name: str, function: Callable[..., Any], settings: dict[str, Any]) -> Learner:
    """It gets the settings that it takes. The others go to the estimator that it returns."""
    signature = inspect.signature(function)
    takes_any = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    own = {
        key: value for key, value in settings.items() if takes_any or key in signature.parameters
    }
    others = {key: value for key, value in settings.items() if key not in own}
    try:
        made = function(**own)
    except UnfadingError:
        raise
    except Exception as error:
        raise InputError(f"{name} failed: {type(error).__name__}: {error}") from error
    if isinstance(made, Learner):
        if others:
            raise unknown_name("setting", next(iter(others)), signature.parameters, f" of {name}")
        return made
    if is_estimator(made) and not isinstance(made, type):
        return Estimator(made, **others)
    advice = f" For a network, use -m naive:network={name}." if hasattr(made, "forward") else ""
    raise InputError(
        f"{name} must return a Learner or a scikit-learn estimator, not {made!r:.60}.{advice}"
    )
