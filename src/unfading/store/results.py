"""A results folder: results.json for the last command, and every finished run under runs/."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from unfading.errors import InputError
from unfading.result import Result, Results, check_format, references_of
from unfading.runtime.files import not_ours, user_path, writable_folder, write_text
from unfading.state.hashing import fingerprint
from unfading.state.migrations.results import with_one_code_a_method
from unfading.store.merging import merge_results, still_current

RESULTS = "results.json"
EARLIER_REFERENCES = "earlier_references"
Source = Results | Result | str | Path | Iterable[Results | Result | str | Path]


class RunStore:
    def __init__(self, folder: str | Path) -> None:
        self.folder = writable_folder(folder)
        self.runs = writable_folder(self.folder / "runs")

    def get(self, key: str) -> Result | None:
        """A run that is missing or damaged is simply made again."""
        try:
            stored = _read(self.runs / f"{key}.json")
            return stored.runs[0] if "checksum" in stored.about else None
        except InputError:
            return None

    def put(self, key: str, result: Result) -> None:
        write_text(
            self.runs / f"{key}.json",
            Results([result], {"checksum": _checksum([result.to_dict()])}).to_json(),
        )


def check_results_folder(folder: Path) -> None:
    """Refuse, before any work is done, a folder whose results.json is not ours to replace."""
    path = folder / RESULTS
    if not path.exists():
        return
    with path.open("rb") as file:
        start = file.read(40)
    is_ours = re.match(rb'\s*\{\s*"format": \d+,', start) and b'"runs":' in path.read_bytes()
    if start and not is_ours:
        raise not_ours(path)


def save_results(results: Results | Sequence[Result], folder: str | Path) -> Path:
    """Write `folder`/results.json, which `unfading report` reads."""
    results = results if isinstance(results, Results) else Results(list(results))
    path = writable_folder(folder) / RESULTS
    check_results_folder(path.parent)
    about = {key: value for key, value in results.about.items() if key != "checksum"}
    write_text(path, Results(results.runs, about).to_json() + "\n")
    return path


def load_results(path: str | Path, every_run: bool = False) -> Results:
    """From a results folder or a JSON file. `every_run` adds the runs of earlier commands."""
    path = user_path(path)
    if not path.is_dir():
        return _read(path)
    last = _read(path / RESULTS) if (path / RESULTS).is_file() else Results([])
    if last.runs and not every_run:
        return last
    files = sorted((path / "runs").glob("[!.]*.json"), key=lambda file: file.stat().st_mtime_ns)
    stored = [run for file in files for run in _read(file).runs]
    reported = {run.provenance.get("key") for run in last.runs}
    earlier = [r for r in stored if r.provenance.get("key") not in reported and not _is_trial(r)]
    if not (earlier or last.runs):
        if stored:
            raise InputError(f"{path} holds only trials of tuning. Let its study run to the end.")
        raise InputError(
            f"{path} holds no results. From Python, unfading.save_results stores them."
        )
    references = [*last.about.get(EARLIER_REFERENCES, ()), *references_of(last)]
    runs = [*still_current(earlier, last.runs), *last.runs]
    return Results(runs, {"references": references} if references else {})


def _is_trial(run: Result) -> bool:
    """Releases before 0.4.0 did not mark them."""
    return bool(run.provenance.get("is_trial", run.stream_settings.get("split") == "validation"))


def as_results(source: Source) -> Results:
    """Whatever a user has at hand: results, their folder, or a list of either."""
    parts = [source] if isinstance(source, Results | Result | str | Path) else source
    given = list(parts) if isinstance(parts, Iterable) else [parts]
    for part in given:
        if not isinstance(part, Results | Result | str | Path):
            raise InputError(f"Give results or the folders that hold them, not {part!r:.60}.")
    wholes = [load_results(p) if isinstance(p, str | Path) else p for p in given]
    runs = [part for part in wholes if isinstance(part, Result)]
    results = [part for part in wholes if isinstance(part, Results)]
    return merge_results([*results, Results(runs)] if runs or not results else results)


def with_earlier_references(results: Results, folder: Path) -> Results:
    """The figures that other studies quoted in this folder stay, as their runs do."""
    try:
        last = _read(folder / RESULTS)
    except InputError:
        return results
    earlier = [*last.about.get(EARLIER_REFERENCES, ()), *references_of(last)]
    kept = [each for each in earlier if each["study"] != results.about.get("title", "")]
    return replace(results, about=results.about | {EARLIER_REFERENCES: kept}) if kept else results


def _read(path: Path) -> Results:
    try:
        stored = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}.") from None
    check_format(stored, path)
    if "checksum" in stored and stored["checksum"] != _checksum(stored.get("runs")):
        raise InputError(f"{path} is damaged: it does not match its checksum. Run it again.")
    if "runs" not in stored and "metrics" in stored:
        return Results([scores_as_run(stored, path.stem)])
    try:
        runs = [Result.from_dict(run) for run in with_one_code_a_method(stored)]
    except (KeyError, TypeError):
        runs = []
    if not runs:
        raise InputError(f"{path} holds no runs that Unfading can read.")
    return Results(runs, {key: stored[key] for key in stored if key not in ("format", "runs")})


def _checksum(runs: Any) -> str:
    return fingerprint(json.dumps(runs))


def scores_as_run(scores: dict[str, Any], name: str) -> Result:
    """What `unfading score` prints, as a run of unknown origin."""
    name = scores.get("label", name)
    origin = {"stream": "predictions", "stream_label": "predictions", "seed": 0, "stream_seed": 0}
    return Result.from_dict(origin | scores | {"method": name, "label": name})
