"""One run as something that can be checked, named by its content, and sent to a worker."""

import copy
import inspect
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

from unfading.contract import Learner, Spec, all_settings, setting_sources, setting_warnings
from unfading.data.text import file_name
from unfading.errors import InputError, UnfadingError, describe_crash
from unfading.evaluation.evaluate import OnProgress, Watchers, describe_run, evaluate_with
from unfading.evaluation.evaluator import label_of, metrics_for
from unfading.evaluation.learner_calls import check_can_give, scores_of
from unfading.learners.estimators.estimator import as_learner
from unfading.learners.registry import make_seeded, method_class, method_parts, split_method
from unfading.metrics.chosen import (
    Metrics,
    described,
    function_of,
    kind_implied_by,
    load_metrics,
    named_metrics,
    split_direction,
)
from unfading.metrics.metric import Metric
from unfading.result import RESULTS_VERSION, Result
from unfading.runtime.files import user_path
from unfading.settings.base import checked_seed, spell
from unfading.settings.run_options import RunOptions
from unfading.state.hashing import fingerprint
from unfading.store.checkpoint import Checkpoint
from unfading.store.learners import save_learner
from unfading.streams.registry import PATH_SETTINGS, open_source, short_name, split_for
from unfading.streams.stream import Stream
from unfading.study.tensorboard import writing_events
from unfading.usercode.fingerprints import code_of, users_code
from unfading.usercode.identity import identity
from unfading.usercode.loading import load_object, source_files
from unfading.usercode.versions import code_version, method_version


@dataclass(frozen=True, eq=False)
class StreamChoice:
    """A stream by name or path, or from Python a Stream or a function from a seed to one."""

    source: str | Stream | Callable[[int], Stream]
    settings: dict[str, Any] = field(default_factory=dict)
    title: str = ""

    def __hash__(self) -> int:
        return hash(self.source)

    def __eq__(self, other: object) -> bool:
        """By content, since each job brings its own copy to a worker."""
        return isinstance(other, StreamChoice) and self._content == other._content

    @cached_property
    def _content(self) -> tuple[object, ...]:
        return self.source, self.title, identity(self.settings)

    def build(self, seed: int) -> Stream:
        if isinstance(self.source, str):
            return _load(self, checked_seed(self.settings.get("seed", seed)))
        stream = self.source if isinstance(self.source, Stream) else self.source(seed)
        return stream.for_tuning() if self.settings.get("split") == "validation" else stream

    def for_metrics(self, metrics: Metrics | None) -> "StreamChoice":
        """A metric of classes says that a file's target is classes, as it does for `score`."""
        is_file = isinstance(self.source, str) and user_path(self.source).is_file()
        if is_file and kind_implied_by(load_metrics(metrics)) == "classification":
            return replace(self, settings={"kind": "classification"} | self.settings)
        return self

    def label(self, stream: Stream) -> str:
        name = short_name(self.source) if isinstance(self.source, str) else stream.name
        shown = {key: value for key, value in self.settings.items() if key != "data"}
        shown |= {
            k: Path(v).name for k, v in shown.items() if k in PATH_SETTINGS and isinstance(v, str)
        }
        if self.title:
            name, shown = self.title, {key: shown[key] for key in shown.keys() & {"split"}}
        return f"{name}:{spell(shown)}" if shown else name


@lru_cache(maxsize=1)
def _load(choice: StreamChoice, seed: int) -> Stream:
    """The runs of one seed follow each other, and share their stream."""
    shared = {key: value for key, value in choice.settings.items() if key not in ("seed", "split")}
    stream = _open(StreamChoice(choice.source, shared))(seed)
    return split_for(choice.settings.get("split", "test"), stream)


@lru_cache(maxsize=2)
def _open(choice: StreamChoice) -> Callable[[int], Stream]:
    return open_source(str(choice.source), **choice.settings)


def forget_streams() -> None:
    """A file may have changed since it was read."""
    _load.cache_clear()
    _open.cache_clear()


@dataclass(frozen=True, eq=False)
class MethodChoice:
    """A method by name or `file.py::Class`, or from Python a learner, which is copied."""

    source: Any
    settings: dict[str, Any] = field(default_factory=dict)
    title: str = ""
    recipe: dict[str, Any] = field(default_factory=dict)  # a study's, which yields to `settings`

    @property
    def all_settings(self) -> dict[str, Any]:
        return overridden(self.recipe, self.settings)

    @classmethod
    def of(cls, method: Any) -> "MethodChoice":
        if isinstance(method, MethodChoice):
            return method
        if not isinstance(method, str):
            return cls(as_learner(method))
        name, settings = split_method(method)
        if "label" in settings and not _has_setting(name, "label"):
            title = str(settings.pop("label"))
            return cls(name, settings, title)
        return cls(name, settings)

    def build(self, seed: int = 0) -> Learner:
        if isinstance(self.source, str):
            return make_seeded(self.source, seed, self.all_settings)
        learner: Learner = copy.deepcopy(self.source)
        return learner

    def inheriting(self, tuned: dict[str, Any]) -> "MethodChoice":
        """Its own settings win over those that another method was tuned to."""
        return replace(self, settings=overridden(tuned, self.settings))

    def label(self, by_settings: str) -> str:
        """A pipeline's settings are objects, which say less than its name in the user's file."""
        if self.title:
            return self.title
        is_opaque = "#" in by_settings and not any("#" in str(v) for v in self.settings.values())
        if is_opaque and isinstance(self.source, str) and "::" in self.source:
            return f"{self.source.rpartition('::')[2]}:{spell(self.settings)}".removesuffix(":")
        return by_settings

    def names(self) -> list[str]:
        """The label of its row, and the method's own name."""
        learner = self.build()
        return [self.label(label_of(learner.name, learner.given)), learner.name]

    def references(self) -> list[str]:
        """Each `file.py::Name` that the method needs."""
        names = method_parts(self.source) if isinstance(self.source, str) else []
        return _references(*names, *self.all_settings.values())


def overridden(recipe: dict[str, Any], by: dict[str, Any]) -> dict[str, Any]:
    """Steps replace epochs, and epochs steps."""
    lengths = {"steps", "epochs"} if by.keys() & {"steps", "epochs"} else set()
    return {key: value for key, value in recipe.items() if key not in lengths} | by


def _has_setting(method: str, name: str) -> bool:
    if len(parts := method_parts(method)) > 1:
        return any(_has_setting(part, name) for part in parts)
    found = method_class(method)
    if name in getattr(getattr(found, "Settings", None), "model_fields", ()):
        return True
    return isinstance(found, type) and name in inspect.signature(found).parameters


def describe_method(method: str, stream: Stream) -> dict[str, Any]:
    """Each setting that the method would have on this stream, and where it comes from."""
    learner = MethodChoice.of(method).build(stream.seed)
    learner.bind(stream.for_learner(learner).spec("cpu"), stream.seed)
    sources = setting_sources(learner)
    settings = {
        key: {"value": value, "source": sources[key]}
        for key, value in all_settings(learner).items()
    }
    return {"method": method, "settings": settings, "warnings": setting_warnings(learner)}


def _references(*values: object) -> list[str]:
    return [split_direction(each)[0] for each in values if isinstance(each, str) and "::" in each]


@dataclass(frozen=True, eq=False)
class Job:
    stream: StreamChoice
    method: MethodChoice
    options: RunOptions
    folder: Path | None  # of the results
    header: Result  # the result, before it has scores
    key: str
    code: str  # the fingerprint of the user's own, which a worker must find too
    work: tuple[float, ...]  # of each task
    fills_a_gpu: bool  # as a network on images or text does

    def references(self) -> list[str]:
        """Each `file.py::Name` that the run needs."""
        others = _references(self.stream.source, *named_metrics(self.options.metrics).values())
        return [*self.method.references(), *others]

    def files(self) -> dict[str, Path]:
        """What the run is asked to write: its predictions, models or logs."""
        if self.folder is None:
            return {}
        name = f"{file_name(self.header.label)}-seed{self.header.seed}-{self.key[:8]}"
        files = {}
        if self.options.save_scores:
            files["predictions"] = self.folder / "predictions" / f"{name}-scores.csv"
        elif self.options.save_predictions:
            files["predictions"] = self.folder / "predictions" / f"{name}.csv"
        if self.options.save_models:
            files["models"] = self.folder / "models" / f"{name}.safetensors"
        if self.options.log:
            files["logs"] = self.folder / "logs" / name
        return files

    @property
    def lacks_files(self) -> bool:
        """A stored run is made again for the predictions, model or log that it never wrote."""
        return not all(path.exists() for path in self.files().values())

    def named(self, result: Result) -> Result:
        """A result under this job's labels: a stored one may have been asked for by other names."""
        header = self.header
        planned = {name: header.provenance[name] for name in ("code", "metric_code", "is_trial")}
        return replace(
            result,
            label=header.label,
            stream_label=header.stream_label,
            stream_settings=header.stream_settings,
            provenance=result.provenance | planned | {"key": self.key},
        )

    def failed(self, reason: str) -> Result:
        return self.named(replace(self.header, status="failed", error=reason))


class JobMaker:
    """Checks each run before any starts."""

    def __init__(self, options: RunOptions, folder: Path | None, device_here: str) -> None:
        self.options, self.folder, self.device_here = options, folder, device_here
        load_metrics(options.metrics)
        sources = named_metrics(options.metrics)
        self.metric_versions = {
            name: code_version(function_of(source)) for name, source in sources.items()
        }
        self.metric_code = [
            [name, code_of(function_of(source)), split_direction(str(source))[1]]
            for name, source in sources.items()
        ]
        self.methods: dict[MethodChoice, _Unbound] = {}
        self.checked: dict[tuple[MethodChoice, Spec], tuple[Learner, str]] = {}

    def make(
        self, choice: StreamChoice, method: MethodChoice, seed: int, is_trial: bool = False
    ) -> Job:
        """A trial of tuning is no result, and writes no model or log."""
        if method not in self.methods:
            self.methods[method] = _Unbound.of(method)
        unbound = self.methods[method]
        stream = choice.build(seed).for_learner(unbound.learner)
        spec = stream.spec(self.device_here)
        if (method, spec) not in self.checked:
            learner = method.build()
            learner.bind(spec, seed)
            self.checked[method, spec] = learner, users_code(learner)
        learner, code = self.checked[method, spec]
        metrics = metrics_for(stream, self.options.metrics)
        self._check(learner, stream, metrics.values())
        header = describe_run(learner, stream, seed)
        planned = {"code": unbound.version, "metric_code": self.metric_versions}
        header = replace(
            header,
            label=method.label(header.label),
            stream_label=choice.label(stream),
            chosen_metrics=described(metrics),
            provenance=header.provenance | planned | {"is_trial": is_trial},
        )
        key = self._key(header, stream, [code, unbound.content])
        options = replace(self.options, save_models=False, log=None) if is_trial else self.options
        # An attribute of the user's may have this name too.
        workload = (
            learner.workload if callable(learner.workload) else partial(Learner.workload, learner)
        )
        work = tuple(workload(stream.lesson_sizes(learner.privilege)))
        fills_a_gpu = len(stream.x.shape) > 2 or learner.takes_raw_inputs()
        return Job(choice, method, options, self.folder, header, key, code, work, fills_a_gpu)

    def _check(self, learner: Learner, stream: Stream, metrics: Iterable[Metric]) -> None:
        if stream.tells_tasks and not scores_of(learner):
            raise InputError(f"scenario=task needs {learner.name} to have a predict_scores.")
        if self.options.save_scores and not stream.labels:
            raise InputError(f"Scores are saved for classes, but {stream.name} has numbers.")
        if self.options.save_scores and not scores_of(learner):
            raise InputError(f"Saving scores needs {learner.name} to have a predict_scores.")
        for metric in metrics:
            check_can_give(learner, metric)

    def _key(self, header: Result, stream: Stream, code: list[str]) -> str:
        """Of all that can change the result. Unfading's own code counts as RESULTS_VERSION."""
        known = header.provenance
        libraries = {name: v for name, v in known["libraries"].items() if name != "unfading"}
        return fingerprint(
            [header.method, header.method_settings, header.seed, code, known["code"]],
            [header.stream, header.stream_seed, stream.preset.name, known["data"], known["origin"]],
            [self.options.that_change_results(), self.metric_code, self.metric_versions],
            [RESULTS_VERSION, libraries, known["is_trial"]],
        )


@dataclass(frozen=True)
class _Unbound:
    """A method before it meets a stream."""

    learner: Learner
    version: str  # of its code
    content: str  # of what its settings and its classes do not tell

    @classmethod
    def of(cls, method: MethodChoice) -> "_Unbound":
        learner, files = method.build(), list[bytes]()
        network = getattr(learner.settings, "network", None)
        for reference in method.references():
            if ".py::" in reference or reference == network:  # other settings may be mere text
                load_object(reference)  # a misspelt name would else fail only in its run
                files += source_files(reference).values()
        if isinstance(method.source, str):
            return cls(learner, method_version(learner), fingerprint(*files))
        # An instance may have been changed since its arguments were recorded.
        attributes = vars(method.source)
        content = fingerprint(identity(attributes), code_version(attributes))
        return cls(learner, method_version(learner), content)


def run_job(job: Job, on_progress: OnProgress | None = None) -> Result:
    """Whatever goes wrong fails this run alone."""
    options = job.options
    try:
        stream = job.stream.build(job.header.seed)
        if stream.fingerprint != job.header.provenance["data"]:
            forget_streams()  # a worker may outlive a change to the file
            stream = job.stream.build(job.header.seed)
        if stream.fingerprint != job.header.provenance["data"]:
            raise InputError(f"The data of {stream.name} here is not what the study started with.")
        learner = job.method.build(job.header.seed)
        if job.method.references() and users_code(learner) != job.code:
            raise InputError(f"The code of {learner.name} here is not what the study started with.")
        files, checkpoint = job.files(), None
        if job.folder:
            checkpoint = Checkpoint(job.folder / "checkpoints", resume=not options.fresh)
        with writing_events(files["logs"]) if "logs" in files else nullcontext() as callback:
            watchers = Watchers(on_progress, callback, checkpoint, files.get("predictions"))
            result = evaluate_with(learner, stream, job.header.seed, options, watchers)
        if path := files.get("models"):
            try:
                save_learner(learner, path)
            except (UnfadingError, OSError) as error:  # the scores are still worth having
                result.warnings.append(f"The model was not saved. {error}")
    except UnfadingError as error:
        return job.failed(str(error))
    except (Exception, SystemExit) as error:
        return job.failed(describe_crash(error))
    return job.named(result)
