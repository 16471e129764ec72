"""The files that lm-evaluation-harness writes for one model, and what `simple_evaluate` returns."""

import codecs
import io
import json
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from unfading.errors import InputError, some_of

_DATED = re.compile(r"(.*)_(\d{4}-\d\d-\d\dT[\d.:-]+)\.jsonl?")
_RESULTS = re.compile(rb'"results"\s*:\s*\{\s*"[^"]*"\s*:\s*\{')
_TEXTS = ("filter", "doc_hash", "prompt_hash", "target_hash", "doc", "target", "filtered_resps")
_MODEL_NAMES = ("pretrained", "model", "path", "engine", "peft", "delta", "lora_local_path")
_MODEL_VARIANTS = (
    "revision",
    "subfolder",
    "gguf_file",
    "quantization",
    "load_in_4bit",
    "load_in_8bit",
)
_ASKING = ("max_length", "max_gen_toks", "enable_thinking", "think_end_token")
_TASK_SETTINGS = (
    "output_type", "description", "doc_to_text", "doc_to_choice", "doc_to_target",
    "target_delimiter", "gen_prefix", "process_results", "repeats",
)  # fmt: skip
# The harness's own defaults, which a task need not list: the aggregation, and if higher is better.
_DEFAULTS = {
    **dict.fromkeys(("acc", "acc_norm", "acc_bytes", "acc_mutual_info"), ("mean", True)),
    "exact_match": ("mean", True),
    "perplexity": ("perplexity", False),
    "word_perplexity": ("weighted_perplexity", False),
    "byte_perplexity": ("weighted_perplexity", False),
    "bits_per_byte": ("bits_per_byte", False),
    "brier_score": ("brier_score", False),
    "f1": ("f1", True),
    "mcc": ("matthews_corrcoef", True),
    "bleu": ("bleu", True),
    "chrf": ("chrf", True),
    "ter": ("ter", False),
}


@dataclass(frozen=True)
class TaskLog:
    """A task, or a group of tasks, in the latest run that had it."""

    name: str
    report: dict[str, Any]  # the whole results file of that run
    samples: Path | list[Any] | None

    @cached_property
    def scores(self) -> dict[tuple[str, str], float]:
        """By metric and filter. NaN stands for anything that is no number."""
        scores = {}
        for key, value in _mapping(self._own("results")).items():
            metric, comma, filter = key.partition(",")
            if comma and not metric.endswith("_stderr"):
                scores[metric, filter] = _number(value)
        return scores

    @property
    def members(self) -> list[str]:
        return [str(each) for each in _list(self._own("group_subtasks")) if each != self.name]

    @property
    def is_group(self) -> bool:
        return bool(self.members) or (self._own("groups") is not None and not self.config)

    @property
    def config(self) -> dict[str, Any]:
        return _mapping(self._own("configs"))

    @property
    def shots(self) -> Any:
        shots = self._own("n-shot")
        return self.config.get("num_fewshot") if shots is None else shots

    @property
    def questions(self) -> int | None:
        count = _mapping(self._own("n-samples")).get("effective")
        return count if isinstance(count, int) else None

    @property
    def chat_template(self) -> Any:
        return self.report.get("chat_template")

    def aggregation(self, metric: str) -> str | None:
        """Its name or its source code, if the run says."""
        default = _DEFAULTS.get(metric, (None,))[0]
        aggregation = self._entry(metric).get("aggregation", default)
        return None if aggregation is None else str(aggregation)

    def higher_is_better(self, metric: str) -> bool | None:
        if self.aggregation(metric) == "ter":  # an error rate, though the harness says otherwise
            return False
        said = (
            self._entry(metric).get("higher_is_better"),
            _mapping(self._own("higher_is_better")).get(metric),
            _DEFAULTS.get(metric, (None, None))[1],
        )
        known = [str(each).lower() for each in said if str(each).lower() in ("true", "false")]
        return known[0] == "true" if known else None

    def settings(self, metric: str, filter: str) -> dict[str, Any]:
        """All that shapes this score, apart from the model. None where the run does not say."""
        run, arguments = _mapping(self.report.get("config")), _model_arguments(self.report)
        found = {name: self.config.get(name) for name in _TASK_SETTINGS}
        found["version"] = self._own("versions")
        if self.shots:
            found["fewshot_seed"] = run.get("fewshot_seed")
            found["fewshot_split"] = self.config.get("fewshot_split")
            if self.chat_template:
                found["fewshot_as_multiturn"] = self.report.get("fewshot_as_multiturn")
        if "system_instruction" in self.report:
            found["system_instruction"] = self.report["system_instruction"] or ""
        if arguments:
            found["model_args"] = {
                name: str(arguments[name]) for name in _ASKING if name in arguments
            }
        if generation := _mapping(self.config.get("generation_kwargs")):
            found["generation_kwargs"] = generation | _arguments(run.get("gen_kwargs"))
        elif self.config.get("output_type") == "generate_until":
            found["generation_kwargs"] = _arguments(run.get("gen_kwargs"))
        if entry := self._entry(metric):
            described = ("metric", "aggregation", "higher_is_better", "hf_evaluate")
            found["metric_list"] = {key: entry[key] for key in entry if key not in described}
        found["higher_is_better"] = self.higher_is_better(metric)
        for each in map(_mapping, _list(self.config.get("filter_list"))):
            if each.get("name") == filter:
                found["filter_list"] = each.get("filter")
        return found

    def rows(self) -> pl.DataFrame:
        """One for each question and filter. Every column but `doc_id` is text."""
        assert self.samples
        metrics = {metric for metric, _ in self.scores}
        schema = dict.fromkeys(["doc_id", *_TEXTS, *metrics], pl.String)
        try:
            if isinstance(self.samples, Path):
                content = self.samples.read_bytes()
                if content.lstrip().startswith(b"["):  # 0.4.2 wrote one indented array
                    content = _as_lines(json.loads(content))
            else:
                content = _as_lines(self.samples)
            rows = _read_lines(content, schema)
        except (pl.exceptions.PolarsError, ValueError) as error:
            source = self.samples if isinstance(self.samples, Path) else "its samples"
            reason = str(error).partition("\n")[0]
            raise InputError(f"cannot read {source}: {reason:.200}") from None
        ids = rows["doc_id"].cast(pl.Float64, strict=False).cast(pl.Int64, strict=False)
        rows = rows.with_columns(ids)
        # Before 0.4.7, a question came once for each filter in turn.
        if rows["filter"].null_count():
            listed = [_mapping(each).get("name") for each in _list(self.config.get("filter_list"))]
            filters = listed or list(dict.fromkeys(filter for _, filter in self.scores))
            turn = pl.int_range(pl.len()).over("doc_id")
            names = turn.replace_strict(dict(enumerate(map(str, filters))), default="unknown")
            rows = rows.with_columns(filter=names)
        return rows.sort("doc_id")

    def _own(self, section: str) -> Any:
        return _mapping(self.report.get(section)).get(self.name)

    def _entry(self, metric: str) -> dict[str, Any]:
        """In `metric_list`. A function there may log other names, as pass_at_k does pass@1."""
        entries = [_mapping(each) for each in _list(self.config.get("metric_list"))]
        scored = [name for name, _ in self.scores]
        own = [each for each in entries if each.get("metric") == metric]
        functions = [each for each in entries if each.get("metric") not in scored]
        meanings = {(str(f.get("aggregation")), str(f.get("higher_is_better"))) for f in functions}
        if own:
            return own[0]
        return functions[0] if len(meanings) == 1 and metric not in _DEFAULTS else {}


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _number(value: Any) -> float:
    """The harness writes NumPy's float32 as text."""
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan


def _arguments(given: Any) -> dict[str, Any]:
    """Older releases keep them as they were typed: a=1,b=2."""
    if not isinstance(given, str):
        return _mapping(given)
    pairs = (each.partition("=") for each in given.split(","))
    return {key.strip(): value for key, equals, value in pairs if equals}


def _model_arguments(report: dict[str, Any]) -> dict[str, Any]:
    return _arguments(_mapping(report.get("config")).get("model_args"))


def _model_of(report: dict[str, Any]) -> str:
    arguments, run = _model_arguments(report), _mapping(report.get("config"))
    names = [str(arguments[key]) for key in _MODEL_NAMES if key in arguments]
    names = names or [str(report.get("model_name") or run.get("model"))]
    variants = [f"{key}={arguments[key]}" for key in _MODEL_VARIANTS if key in arguments]
    return " ".join(each for each in (*names, *variants) if each != "revision=main")


def _as_lines(rows: Iterable[Any]) -> bytes:
    return "\n".join(map(json.dumps, rows)).encode()


def _read_lines(content: bytes, schema: dict[str, Any]) -> pl.DataFrame:
    try:
        return pl.read_ndjson(io.BytesIO(content), schema=schema)
    except pl.exceptions.PolarsError:  # Python writes NaN and Infinity, which are not JSON
        lines = filter(bytes.strip, content.splitlines())
        rows = _as_lines(json.loads(line, parse_constant=str) for line in lines)
        return pl.read_ndjson(io.BytesIO(rows), schema=schema)


def read_run(path: Path) -> dict[str, TaskLog]:
    """From a model's folder, the folder above it if that has one model, or a results file."""
    files = [path] if path.is_file() else _results_files(path)
    if not files:
        models = [each for each in sorted(path.iterdir()) if each.is_dir() and _results_files(each)]
        if len(models) > 1:
            raise InputError(f"{path} holds several models. Name one: {some_of(models)}.")
        if not models:
            raise InputError(f"{path} holds no results of lm-evaluation-harness.")
        files = _results_files(models[0])
    elif path.is_dir() and (below := sorted(filter(_date, path.glob("*/results_*.json")))):
        raise InputError(
            f"{path} holds a run, and so does {below[0].parent}. Name one results file, or give "
            "each run its own folder."
        )
    reports = {file: _read_report(file) for file in files}
    _check_one_model(path, reports)
    return {
        name: TaskLog(name, report, _samples_of(file, report, name))
        for file, report in reports.items()
        for name in report["results"]
    }


def _check_one_model(folder: Path, reports: dict[Path, dict[str, Any]]) -> None:
    """A run records the commit of a model's weights only if it could ask the Hub."""
    by_name = {_model_of(report): file for file, report in reports.items()}
    commits = {f: _mapping(report.get("config")).get("model_sha") for f, report in reports.items()}
    by_commit = {f"commit {commit}": file for file, commit in commits.items() if commit}
    models = by_name if len(by_name) > 1 else by_commit
    if len(models) > 1:
        named = (f"{file.name} ({model})" for model, file in models.items())
        raise InputError(
            f"{folder} holds runs of several models. Name one results file, or give each model its "
            f"own folder: {some_of(named)}."
        )


def _read_report(file: Path) -> dict[str, Any]:
    try:
        report = json.loads(file.read_bytes(), parse_constant=str)
    except ValueError as error:
        raise InputError(f"{file} is not JSON: {error}.") from None
    if not isinstance(report, dict) or not isinstance(report.get("results"), dict):
        raise InputError(f"{file} is not a results file of lm-evaluation-harness.")
    return report


def is_run(path: Path) -> bool:
    """A results file may have any name, and then its content decides."""
    if path.is_dir():
        return True
    if not path.is_file() or path.suffix.lower() != ".json":
        return False
    if path.name.startswith("results_") and _date(path):
        return True
    content = path.read_bytes()
    return content[:100].lstrip(codecs.BOM_UTF8).lstrip().startswith(b"{") and bool(
        _RESULTS.search(content)
    )


def _date(path: Path) -> str:
    dated = _DATED.fullmatch(path.name)
    return dated[2] if dated else ""


def _results_files(folder: Path) -> list[Path]:
    """The earliest first."""
    files = [each for each in folder.glob("*.json") if not each.name.startswith(("samples_", "."))]
    found = [each for each in files if _date(each) or each.name == "results.json" or is_run(each)]
    if len(found) > 1 and (undated := [each.name for each in found if not _date(each)]):
        raise InputError(
            f"{folder} holds several runs, and {min(undated)} has no date in its name to say which "
            "is the latest. Name one file."
        )
    return sorted(found, key=_date)


def _samples_of(results: Path, report: dict[str, Any], task: str) -> Path | list[Any] | None:
    if within := _list(_mapping(report.get("samples")).get(task)):
        return within
    folder = results.parent
    if _date(results):
        found = [folder / f"samples_{task}_{_date(results)}.{end}" for end in ("jsonl", "json")]
        return next((each for each in found if each.is_file()), None)
    # 0.4.2 wrote MODEL_TASK.jsonl, where the file of kobest_copa also ends in _copa.
    model = re.sub("[/=]", "__", str(_mapping(report.get("config")).get("model_args")))
    longer = tuple(f"_{name}" for name in report["results"] if name.endswith(f"_{task}"))
    files = [each for each in folder.glob("*.jsonl") if each.stem.endswith(f"_{task}")]
    found = [each for each in files if each.stem == f"{model}_{task}"]
    found = found or [each for each in files if not each.stem.endswith(longer)]
    return found[0] if len(found) == 1 else None
