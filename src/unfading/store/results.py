"""A results folder: results.json for the last command, and every finished run under runs/."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from unfading.core.hashing import fingerprint
from unfading.errors import InputError
from unfading.result import Result, Results, check_format
from unfading.runtime.files import writable_folder, write_text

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


def save_results(results: Results | Sequence[Result], folder: str | Path) -> Path:
    """Write `folder`/results.json, which `unfading report` reads."""
    results = results if isinstance(results, Results) else Results(list(results))
    path = writable_folder(folder) / RESULTS
    about = {key: value for key, value in results.about.items() if key != "checksum"}
    write_text(path, Results(results.runs, about).to_json() + "\n")
    return path


def load_results(path: str | Path, every_run: bool = False) -> Results:
    """From a results folder or a JSON file. `every_run` takes all that the folder has stored."""
    path = Path(path).expanduser()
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
    keys = ("code", "data") if earlier and earlier.seed == run.seed else ("code",)
    return bool(earlier and any(run.provenance.get(k) != earlier.provenance.get(k) for k in keys))


def merge_results(parts: Sequence[Results]) -> Results:
    """A run that is in several parts counts once."""
    if len(parts) == 1:
        return parts[0]
    runs: dict[object, Result] = {}
    for run in (run for part in parts for run in part.runs):
        first = runs.setdefault((run.stream_label, run.label, run.seed), run)
        if (first.matrix, first.metrics) != (run.matrix, run.metrics):
            raise InputError(f"Two different runs are both called {run.label}, seed {run.seed}.")
    commands = dict.fromkeys(part.about["command"] for part in parts if "command" in part.about)
    return Results(list(runs.values()), {"command": "\n".join(commands)} if commands else {})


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
