"""A study file: streams × methods × settings × seeds."""

import itertools
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PositiveInt, model_validator

from unfading.data.limits import check_limit
from unfading.errors import InputError, unknown_name
from unfading.learners.registry import method_parts, split_method
from unfading.metrics.chosen import named_metrics
from unfading.networks.recipes import Recipe
from unfading.runtime.files import user_path
from unfading.settings.base import Settings, checked_seed, parse_seeds, spell
from unfading.settings.run_options import STUDY_FILE, RunOptions
from unfading.streams.registry import BENCHMARKS, PATH_SETTINGS, is_named
from unfading.study.jobs import MethodChoice, StreamChoice, overridden
from unfading.study.references import Figures, Published, as_pairs, quoted_row

Seeds = str | int | list[int]
SHIPPED = Path(__file__).parents[1] / "studies"


class Range(Settings):
    """Values to tune over: from `low` to `high`, or a list of `choices`."""

    low: int | float | None = None
    high: int | float | None = None
    log: bool = False
    choices: list[Any] = Field(default_factory=list)

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.choices and self.low is None and self.high is None:
            return self
        if self.choices or self.low is None or self.high is None or self.low >= self.high:
            raise ValueError("give choices, or low and a greater high")
        if self.log and self.low <= 0:
            raise ValueError("with log, low must be above 0")
        return self


class _Entry(Settings):
    name: str
    label: str = ""
    set: dict[str, Any] = Field(default_factory=dict)
    sweep: dict[str, list[Any]] = Field(default_factory=dict)


class _MethodEntry(_Entry):
    inherit: str = ""  # the label or name of a tuned method, whose chosen settings it takes
    tune: dict[str, dict[str, Any] | list[Any]] = Field(default_factory=dict)
    published: Figures = Field(default_factory=dict)


class _Experiment(Settings):
    title: str = ""
    seeds: Seeds | None = None
    streams: list[str | dict[str, Any]] = Field(default_factory=list)
    methods: list[str | dict[str, Any]] = Field(default_factory=list)
    baseline: str | None = None
    rank: str | None = None
    source: str = ""  # of the published figures
    recipe: dict[str, Any] = Field(default_factory=dict)  # for every gradient method
    quoted: list[dict[str, Any]] = Field(default_factory=list)


class _Tuning(Settings):
    trials: PositiveInt = 20
    seeds: Seeds = "100-102"
    metric: str | None = None


class _File(_Experiment):
    """Its other keys are those of RunOptions."""

    tuning: dict[str, Any] = Field(default_factory=dict)
    experiments: list[dict[str, Any]] = Field(default_factory=list)


@dataclass(frozen=True)
class Experiment:
    """Each method on each stream with each seed. `spaces` holds what to tune for a method."""

    streams: list[StreamChoice]
    methods: list[MethodChoice]
    seeds: list[int]
    title: str = ""
    baseline: str | None = None
    spaces: dict[MethodChoice, dict[str, Range]] = field(default_factory=dict)
    published: dict[MethodChoice, Published] = field(default_factory=dict)
    source: str = ""
    recipe: dict[str, Any] = field(default_factory=dict)
    rank: str | None = None
    inherits: dict[MethodChoice, MethodChoice] = field(default_factory=dict)  # from tuned methods
    quoted: list[dict[str, Any]] = field(default_factory=list)
    departure: dict[str, Any] = field(default_factory=dict)  # what a command set in its streams


@dataclass(frozen=True)
class Study:
    experiments: list[Experiment]
    title: str = ""
    trials: int = 20
    tuning_seeds: tuple[int, ...] = ()
    tuning_metric: str | None = None
    text: str = ""
    options: dict[str, Any] = field(default_factory=dict)  # the RunOptions that its file sets


def shipped_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}


def find_study(name: str | Path) -> Path:
    """A file of that name comes before a study of ours."""
    path, shipped = user_path(name), shipped_studies()
    if path.is_file() or path.suffix or len(path.parts) > 1:
        return path
    if path.name not in shipped:
        raise InputError(f"{unknown_name('study', path.name, shipped)} Or give a .toml file.")
    return shipped[path.name]


def read_study(path: str | Path, data: str | Path | None = None) -> Study:
    """Paths in the file are relative to the file. `data` is where the image benchmarks are."""
    path = find_study(path)
    try:
        text = path.read_text(encoding="utf-8-sig")
        keys = tomllib.loads(text)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    valid = [*_File.model_fields, *RunOptions.names(STUDY_FILE)]
    for key in keys:
        if key not in valid:
            raise unknown_name("setting", key, valid, f" of {path.name}")
    options = {name: keys.pop(name) for name in RunOptions.names(STUDY_FILE) if name in keys}
    metrics = named_metrics(options.get("metrics"))
    options["metrics"] = {name: _code_beside(code, path.parent) for name, code in metrics.items()}
    top = _File.checked(keys, path.name)
    if "minimize" in top.tuning:
        raise InputError('[tuning] has no minimize. Write metric = "NAME:low" or "NAME:high".')
    tuning = _Tuning.checked(top.tuning, "[tuning]")
    parts = [_Experiment.checked(each, "an experiment") for each in top.experiments]
    experiments = [_experiment(part, top, path.parent, data) for part in parts or [_Experiment()]]
    if data and not any("data" in stream.settings for e in experiments for stream in e.streams):
        raise InputError(f"No stream of {path.name} reads its images from --data.")
    runs = sum(len(e.streams) * len(e.methods) * len(e.seeds) for e in experiments)
    check_limit("runs in a study", runs, path.name)
    return Study(
        experiments,
        top.title or path.stem,
        tuning.trials,
        tuple(read_seeds(tuning.seeds)),
        tuning.metric,
        text,
        options,
    )


def read_seeds(seeds: Any) -> list[int]:
    if isinstance(seeds, str):
        return parse_seeds(seeds)
    listed = [checked_seed(seed) for seed in (seeds if hasattr(seeds, "__iter__") else [seeds])]
    if not listed:
        raise InputError("The list of seeds is empty.")
    return list(dict.fromkeys(listed))


def _experiment(part: _Experiment, top: _File, folder: Path, data: str | Path | None) -> Experiment:
    """What an experiment leaves out, it takes from the top of the file."""
    inherited = {
        key: getattr(top, key) for key in top.model_fields_set & _Experiment.model_fields.keys()
    }
    own = {key: getattr(part, key) for key in part.model_fields_set}
    recipe = {k: _code_beside(v, folder) for k, v in overridden(top.recipe, part.recipe).items()}
    part = _Experiment(**inherited | {"title": ""} | own)
    if not part.streams or not part.methods:
        raise InputError(f"The study lists no {'methods' if part.streams else 'streams'}.")
    streams = [
        choice
        for each in part.streams
        for choice in _stream_choices(_entry(each, _Entry, "a stream"), folder.absolute(), data)
    ]
    methods, spaces, published, heirs = [], {}, {}, {}
    tuned_by_name: dict[str, list[MethodChoice]] = {}
    for entry in (_entry(each, _MethodEntry, "a method") for each in part.methods):
        for method in _method_choices(entry, folder, recipe):
            methods.append(method)
            if entry.published:
                published[method] = _published(entry, len(streams))
            if entry.tune:
                spaces[method] = {key: _range(key, each) for key, each in entry.tune.items()}
                tuned_by_name.setdefault(entry.label or entry.name, []).append(method)
            if entry.inherit and entry.tune:
                raise InputError(f"{entry.name} cannot both inherit tuned settings and be tuned.")
            if entry.inherit:
                heirs[method] = entry.inherit
    return Experiment(
        streams,
        methods,
        read_seeds("0-4" if part.seeds is None else part.seeds),
        title=part.title,
        baseline=part.baseline,
        spaces=spaces,
        published=published,
        source=part.source,
        recipe=recipe,
        rank=part.rank,
        inherits={method: _tuned_method(name, tuned_by_name) for method, name in heirs.items()},
        quoted=[_quoted(each, streams) for each in part.quoted],
    )


def _stream_choices(entry: _Entry, folder: Path, data: str | Path | None) -> Iterator[StreamChoice]:
    is_path = not is_named(entry.name) and ("::" not in entry.name or ".py::" in entry.name)
    source = _beside(entry.name, folder) if is_path else entry.name
    reads_data = is_named(entry.name) and "data" in BENCHMARKS[entry.name].settings.model_fields
    for settings, title in _variants(entry, {}):
        paths = {key: _beside(settings[key], folder) for key in PATH_SETTINGS if key in settings}
        if data and reads_data:
            paths["data"] = str(user_path(data).absolute())
        yield StreamChoice(source, settings | paths, title)


def _method_choices(
    entry: _MethodEntry, folder: Path, recipe: dict[str, Any]
) -> Iterator[MethodChoice]:
    name, spelled = split_method(entry.name)
    source = "+".join(_code_beside(part, folder) for part in method_parts(name))
    for settings, title in _variants(entry, spelled):
        if both := settings.keys() & entry.tune.keys():
            raise InputError(f"{entry.name}: '{both.pop()}' is both given and tuned.")
        located = {key: _code_beside(value, folder) for key, value in settings.items()}
        yield with_recipe(MethodChoice(source, located, title), recipe)


def _tuned_method(name: str, tuned: dict[str, list[MethodChoice]]) -> MethodChoice:
    if name not in tuned:
        raise unknown_name("tuned method", name, tuned, " to inherit from")
    if len(tuned[name]) > 1:
        raise InputError(
            f"Several tuned methods are called {name}. Give one a label to inherit by."
        )
    return tuned[name][0]


def _quoted(given: dict[str, Any], streams: list[StreamChoice]) -> dict[str, Any]:
    row = quoted_row(given)
    if len(streams) > 1:
        raise InputError(f"{row['label']}: a quoted row is for an experiment with one stream.")
    return row


def with_recipe(method: MethodChoice, recipe: dict[str, Any]) -> MethodChoice:
    """The method's own settings win, and it keeps the name that they give it."""
    if not recipe or not isinstance((learner := method.build()).settings, Recipe):
        return method
    title = method.title or f"{learner.name}:{spell(method.settings)}".removesuffix(":")
    return replace(method, title=title, recipe=recipe)


def _published(method: _MethodEntry, streams: int) -> Published:
    if streams > 1 or method.sweep or method.tune:
        raise InputError(
            f"{method.name}: a published figure is for one stream and one setting. Give it an "
            "experiment with one stream, and no sweep or tuning."
        )
    return as_pairs(method.published)


def _entry(given: str | dict[str, Any], kind: type[Any], what: str) -> Any:
    if isinstance(given, dict):
        unknown = [key for key in given if key not in kind.model_fields]
        if unknown:
            error = unknown_name("key", unknown[0], kind.model_fields, f" of {what}")
            raise InputError(f"{error} Settings go in set = {{ {unknown[0]} = ... }}.")
    return kind.checked({"name": given} if isinstance(given, str) else given, what)


def _range(key: str, given: dict[str, Any] | list[Any]) -> Range:
    return Range.checked({"choices": given} if isinstance(given, list) else given, f"tune.{key}")


def _variants(entry: _Entry, spelled: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    count = 1
    for key, values in entry.sweep.items():
        count *= len(values)
        if not values or key in entry.set | spelled:
            raise InputError(
                f"{entry.name}: the sweep of '{key}' is empty, or '{key}' is also set."
            )
    check_limit("runs in a study", count, entry.name)
    for chosen in itertools.product(*entry.sweep.values()):
        swept = dict(zip(entry.sweep, chosen, strict=True))
        title = f"{entry.label}:{spell(swept)}" if entry.label and swept else entry.label
        yield spelled | entry.set | swept, title


def _beside(path: Any, folder: Path) -> Any:
    return str(folder / user_path(path)) if isinstance(path, str) and "://" not in path else path


def _code_beside(value: Any, folder: Path) -> Any:
    return _beside(value, folder) if isinstance(value, str) and ".py::" in value else value
