"""What a learner is told, and what it must do."""

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, Self

from numpy.typing import NDArray

from unfading.data.hierarchy import Hierarchy
from unfading.data.inputs import Inputs
from unfading.errors import InputError
from unfading.settings import base
from unfading.settings.presets import GENERAL_PRESETS, Preset
from unfading.settings.resolution import (
    DESCRIPTIONS,
    Layer,
    Resolution,
    Source,
    declared_by_user,
    resolve,
)
from unfading.state.migrations import later_settings
from unfading.state.stateful import State, Stateful, pack, unpack

if TYPE_CHECKING:
    from torch import Tensor
    from torch.utils.data import Dataset

Array = NDArray[Any]
Target = Literal["values", "labels"]
KindName = Literal["numbers", "class", "labels"]  # the last two have the target "labels"

# What an upper bound gets on a label stream, beyond an ordinary lesson:
# every true label of the task's rows; those of all rows so far; or one lesson with everything.
Privilege = Literal["true_labels", "all_rows", "all_at_once"]
Share = Callable[[str, Callable[[], State]], State]


@dataclass(frozen=True)
class Spec:
    """What a learner knows before any rows. Label outputs start at 0 and grow."""

    input_shape: tuple[int, ...]
    kind: KindName = "numbers"
    outputs: int = 1
    preset: Preset = GENERAL_PRESETS["table"]
    device: str = "auto"
    classes: int | None = None  # in the end, where that is known; only estimators need it
    is_encoded_table: bool = False  # if so, the inputs' positions are not those of its columns
    is_text: bool = False  # if so, the inputs are TableRows whose columns are all text

    @property
    def single_label(self) -> bool:
        """True for plain classification, where exactly one class a row is wanted."""
        return self.kind == "class"


class Batching(Protocol):
    """Turns rows into tensors. Whoever makes a Lesson gives it one."""

    def dataset(self, x: Inputs, y: Array, augments: bool) -> "Dataset[tuple[Tensor, Tensor]]": ...
    def batches(self, x: Inputs, size: int) -> Iterator["Tensor"]: ...


@dataclass(frozen=True, eq=False)
class Lesson:
    """All that a learner gets for one task.

    `y` has one column a target, or one Boolean column for each class taught so far.
    A long `learn` calls `checkpoint(share_done)` wherever its state is whole. After a restore
    from such a point, `learn` gets the same lesson again and must go on from there.
    `log(step, loss=...)` passes numbers on to whoever watches the run. After every
    `test_every` steps of the whole run, `test(step)` has the learner scored as it stands.
    Where runs have a folder in common, `share(name, train)` returns the State that `train()` gave
    in the first run to use that name for these rows.
    """

    x: Inputs
    y: Array
    x_val: Inputs
    y_val: Array
    new_outputs: range
    cumulative: bool = False  # holds all rows so far, as only an upper bound's does
    checkpoint: Callable[[float], None] = field(default=lambda share_done: None, repr=False)
    log: Callable[..., None] = field(default=lambda step, **values: None, repr=False)
    batching: Batching | None = field(default=None, repr=False)
    test_every: int | None = None
    test: Callable[[int], None] = field(default=lambda step: None, repr=False)
    share: Share | None = field(default=None, repr=False)
    class_names: tuple[str, ...] = field(default=(), repr=False)  # of the columns of `y`
    hierarchy: Hierarchy | None = field(default=None, repr=False)  # only `learn` ever gives it

    def dataset(self, validation: bool = False) -> "Dataset[tuple[Tensor, Tensor]]":
        """Pairs of float tensors. Images are normalised, and for training augmented."""
        rows = (self.x_val, self.y_val) if validation else (self.x, self.y)
        return self._batching().dataset(*rows, augments=not validation)

    def batches(self, x: Inputs, size: int = 256) -> Iterator["Tensor"]:
        """Any rows, such as those given to `predict`, in order and as `dataset` gives inputs."""
        return self._batching().batches(x, size)

    def _batching(self) -> Batching:
        if self.batching is None:
            raise InputError("Only a lesson from a stream or from `learn` can give tensors.")
        return self.batching


@dataclass(frozen=True)
class LessonSize:
    rows: int
    validation_rows: int
    classes_before: int


class Learner(Stateful):
    """Write `learn` and `predict`. Attributes are saved, restored and measured for you."""

    class Settings(base.Settings):
        """Subclass this to declare typed settings."""

    name: ClassVar[str] = "Learner"
    targets: ClassVar[tuple[Target, ...]] = ("values", "labels")
    transient: ClassVar[tuple[str, ...]] = (
        "settings",
        "spec",
        "seed",
        "given",
        "_untrained",
        "_left",
        "_resolution",
    )

    # Slow imports that only `learn` needs. A run makes them before it limits threads or takes time.
    learns_with: ClassVar[tuple[str, ...]] = ()
    settings: Any = None
    given: dict[str, Any]
    spec: Spec
    seed: int
    _resolution: Resolution
    steps: int = 0
    stored_rows: int = 0
    warnings: tuple[str, ...] = ()

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__
        parents = [parent for parent in cls.__bases__ if issubclass(parent, Learner)]
        if not all(issubclass(parents[0], other) for other in parents):
            names = [parent.__name__ for parent in parents]
            raise InputError(
                f"{cls.__name__} has two learners as its parents, and one would hide the other. "
                f"To run gradient methods together, write {cls.__name__} = "
                f"unfading.learners.combine({', '.join(names)}, name='{cls.__name__}')."
            )

    def __new__(cls, *arguments: Any, **settings: Any) -> Self:
        # Recorded here so that a subclass's own __init__ arguments reach the result too.
        learner = super().__new__(cls)
        names = list(inspect.signature(cls.__init__).parameters)[1:] if arguments else []
        learner.given = dict(zip(names, arguments, strict=False)) | settings
        return learner

    def __init__(self, **settings: Any) -> None:
        self.take_settings(settings)

    def start(self, spec: Spec, seed: int) -> None:
        """Get ready for a new stream. From now on `predict` should work."""
        self.bind(spec, seed)

    def learn(self, lesson: Lesson) -> None:
        raise NotImplementedError(f"{self.name} has no learn(lesson)")

    def predict(self, x: Inputs) -> Array:
        """Values of shape (rows, targets), or Booleans of shape (rows, classes so far)."""
        raise NotImplementedError(f"{self.name} has no predict(x)")

    def predict_scores(self, x: Inputs) -> Array:
        """Optional, on labels: a number for each class so far, the higher the likelier."""
        raise NotImplementedError(f"{self.name} has no predict_scores(x)")

    def workload(self, lessons: Sequence[LessonSize]) -> list[float]:
        """Roughly how many rows it will train on in each task, for progress bars and estimates."""
        return [float(lesson.rows) for lesson in lessons]

    def state(self) -> State:
        return pack(self.state_dict())

    def restore(self, state: State) -> None:
        """Called after `start`, with what `state` gave."""
        self.load_state_dict(unpack(state))

    def diagnostics(self) -> dict[str, Any]:
        """JSON for the result. `parents`, a parent output or -1 for each, is scored by name."""
        return {}

    def provenance(self) -> dict[str, str]:
        """Where and how the training ran."""
        return {"device": "cpu", "trainer": "own"}

    @property
    def privilege(self) -> Privilege | None:
        """Anything but None marks the learner as an upper bound."""
        return None

    def method_classes(self) -> list[type["Learner"]]:
        """Its class, or those of the methods that it combines."""
        return [type(self)]

    def takes_columns(self) -> bool:
        """True if it wants a table's own named columns, as TableRows, and not their encoding."""
        return False

    def takes_raw_inputs(self) -> bool:
        """True if it wants texts or images as they are, to encode them itself."""
        return False

    def can_add_inputs(self) -> bool:
        """True if it has `add_inputs`, so that a table's new categories get their own inputs."""
        return False

    def add_inputs(self, count: int) -> None:
        """From now on, rows end in so many more inputs. Those were 0 on all earlier rows."""
        raise NotImplementedError(f"{self.name} has no add_inputs(count)")

    def saved_state(self) -> State:
        """The state for a model's file. It may hold more than a checkpoint needs."""
        return self.state()

    def fixed_bytes(self) -> int:
        """How much of its state it was given and cannot change, such as frozen weights."""
        return 0

    def more_costs(self) -> dict[str, int]:
        """For the result, beside its steps, stored rows and state."""
        return {"frozen_bytes": self.fixed_bytes()} if self.fixed_bytes() else {}

    def default_layers(self, spec: Spec) -> list[Layer]:
        """The defaults that depend on the stream, each with its source."""
        return [declared_by_user(self.Settings)]

    def take_settings(self, settings: Mapping[str, Any]) -> None:
        """Check these, and keep them as the settings that were given."""
        self.settings = self.Settings.checked(settings, self.name)

    def resolved_settings(self, spec: Spec) -> Resolution:
        """The given settings, and for the others their defaults on this kind of stream."""
        given = self.settings.chosen() if self.settings is not None else {}
        return resolve(self.Settings, self.default_layers(spec), given, spec, self.name)

    def later_settings(self) -> dict[str, Any]:
        """Those that a release added, each with the value that a file means by its absence."""
        return later_settings(self.Settings)

    def check(self, spec: Spec) -> None:
        """Refuse, with an InputError, a stream that this learner cannot learn."""
        target = "values" if spec.kind == "numbers" else "labels"
        if target not in self.targets:
            kinds = {"values": "numeric targets", "labels": "labels"}
            raise InputError(
                f"{self.name} learns {kinds[self.targets[0]]}, but this stream has {kinds[target]}."
            )

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings = (*self.warnings, message)

    def bind(self, spec: Spec, seed: int) -> None:
        """Settle the settings for this kind of stream, without building anything."""
        is_bound = vars(self).get("spec") == spec
        self.spec, self.seed = spec, seed
        if is_bound:
            return
        try:
            self._resolution = self.resolved_settings(spec)
            self.settings = self._resolution.settings
            self.check(spec)
        except InputError:
            del self.spec
            raise


def setting_sources(learner: Learner) -> dict[str, str]:
    """Where each of a bound learner's settings came from."""
    sources = {}
    for key in all_settings(learner):
        source = Source.GIVEN if key in learner.given else Source.DEFAULT
        sources[key] = DESCRIPTIONS[source]
    return sources | learner._resolution.sources


def setting_warnings(learner: Learner) -> list[str]:
    return learner._resolution.warnings


def start_afresh(learner: Learner, spec: Spec, seed: int) -> None:
    """Start a learner so that nothing from an earlier stream reaches this one."""
    untrained = vars(learner).get("_untrained")
    if untrained is None:
        untrained = copy.deepcopy(vars(learner))
    else:
        left, now = vars(learner).get("_left", {}), _plain_attributes(learner)
        changed = [name for name in untrained if name in left and left[name] != now.get(name)]
        if changed:
            raise InputError(
                f"{learner.name}.{changed[0]} was changed after its last run, and starting afresh "
                "would undo that. Make a new learner for each setting."
            )
        learner.__dict__ = copy.deepcopy(untrained)
    vars(learner)["_untrained"] = untrained
    learner.bind(spec, seed)
    learner.start(spec, seed)
    for warning in setting_warnings(learner):
        learner.warn(warning)


def import_for_learning(learner: Learner) -> None:
    for module in learner.learns_with:
        import_module(module)


def note_end_of_run(learner: Learner) -> None:
    vars(learner)["_left"] = _plain_attributes(learner)


def _plain_attributes(learner: Learner) -> dict[str, str]:
    plain = (str, int, float, tuple, base.Settings, type(None))
    return {name: repr(value) for name, value in vars(learner).items() if isinstance(value, plain)}


def all_settings(learner: Learner) -> dict[str, Any]:
    """Every setting as JSON, defaults included."""
    declared = inspect.signature(type(learner).__init__).parameters.values()
    defaults = {p.name: p.default for p in declared if p.default is not p.empty}
    own: dict[str, Any] = base.plain(defaults | learner.given)
    return own | (learner.settings.as_json() if learner.settings is not None else {})


def stored_settings(learner: Learner) -> dict[str, Any]:
    """The settings as the first release to store such a learner would have listed them."""
    later, settings = learner.later_settings(), all_settings(learner)
    return {k: value for k, value in settings.items() if k not in later or later[k] != value}


def check_vectors(learner: Learner, spec: Spec) -> None:
    if len(spec.input_shape) != 1:
        raise InputError(
            f"{learner.name} needs feature vectors, not inputs of shape {spec.input_shape}. "
            "For images, add a backbone: --backbone patches, or a pretrained model."
        )


def check_one_target_a_row(learner: Learner, spec: Spec) -> None:
    """For a learner of numbers or of one class a row, which has `class_weights`."""
    if spec.kind == "labels":
        raise InputError(
            f"{learner.name} learns numbers, or one class a row. For labels, use unmix."
        )
    if spec.kind == "numbers" and learner.settings.class_weights == "balanced":
        raise InputError(
            f"{learner.name}'s class_weights are for classes, and this target is numeric."
        )
    check_vectors(learner, spec)
