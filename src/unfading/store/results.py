"""A results folder: results.json for the last command, and every finished run under runs/."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from unfading.errors import InputError
from unfading.result import Result, Results, check_format
from unfading.runtime.files import not_ours, user_path, writable_folder, write_text
from unfading.state.hashing import fingerprint

RESULTS = "results.json"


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
    """From a results folder or a JSON file. `every_run` takes all that the folder has stored."""
    path = user_path(path)
    if not path.is_dir():
        return _read(path)
    if (path / RESULTS).is_file() and not every_run:
        return _read(path / RESULTS)
    methods: dict[tuple[str, str], dict[int, Result]] = {}
    for file in sorted((path / "runs").glob("[!.]*.json"), key=lambda f: f.stat().st_mtime_ns):
        for run in _read(file).runs:
            seeds = methods.setdefault((run.stream_label, run.label), {})
            if any(
                _outdates(run, earlier)
                for earlier in (*list(seeds.values())[:1], seeds.get(run.seed))
            ):
                seeds.clear()
            seeds[run.seed] = run
    if not methods:
        raise InputError(
            f"{path} holds no results. From Python, unfading.save_results stores them."
        )
    return Results([run for seeds in methods.values() for run in seeds.values()])


def _outdates(run: Result, earlier: Result | None) -> bool:
    """Runs from before a change of code or data must not be averaged with those after it."""
    keys = (
        ("code", "origin", "data") if earlier and earlier.seed == run.seed else ("code", "origin")
    )
    return bool(earlier and any(run.provenance.get(k) != earlier.provenance.get(k) for k in keys))


def merge_results(parts: Sequence[Results]) -> Results:
    """A run that is in several parts counts once."""
    if len(parts) == 1:
        return parts[0]
    runs: dict[object, Result] = {}
    for run in _with_data_sets_apart([run for part in parts for run in part.runs]):
        first = runs.setdefault((run.stream_label, run.label, run.seed), run)
        if (first.matrix, first.metrics) != (run.matrix, run.metrics):
            raise InputError(f"Two different runs are both called {run.label}, seed {run.seed}.")
    commands = dict.fromkeys(part.about["command"] for part in parts if "command" in part.about)
    return Results(list(runs.values()), {"command": "\n".join(commands)} if commands else {})


def _with_data_sets_apart(runs: list[Result]) -> list[Result]:
    """Different data under one name, as north/sales.csv and south/sales.csv have, is numbered."""
    origins: dict[str, list[str]] = {}
    data_by_seed: dict[tuple[str, object, int], object] = {}
    for run in runs:
        origin = run.provenance.get("origin")
        if origin and origin not in origins.setdefault(run.stream_label, []):
            origins[run.stream_label].append(origin)
        data = run.provenance.get("data")
        if (
            data
            and data_by_seed.setdefault((run.stream_label, origin, run.stream_seed), data) != data
        ):
            raise InputError(
                f"Runs on different data are all called {run.stream_label}, so they cannot be "
                "compared. Give the streams labels in a study, or show each folder by itself."
            )
    apart = []
    for run in runs:
        known, origin = origins.get(run.stream_label, []), run.provenance.get("origin")
        if len(known) > 1 and origin:
            run = replace(run, stream_label=f"{run.stream_label} ({known.index(origin) + 1})")
        apart.append(run)
    return apart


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
        runs = [Result.from_dict(run) for run in stored["runs"]]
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
