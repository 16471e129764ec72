"""The runs of several commands, put together without mixing unlike ones."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from unfading.errors import InputError
from unfading.result import Result, Results, references_of


def merge_results(parts: Sequence[Results]) -> Results:
    """A run that is in several parts counts once."""
    if len(parts) == 1:
        return parts[0]
    parts = _with_data_sets_apart(parts)
    _check_one_data_a_seed([run for part in parts for run in part.runs])
    named: dict[tuple[str, str, int], list[Result]] = {}
    runs = []
    for run in (run for part in parts for run in part.runs):
        others = named.setdefault((run.stream_label, run.label, run.seed), [])
        if any((other.matrix, other.metrics) == (run.matrix, run.metrics) for other in others):
            if any(_has_same_code(run, other) for other in others):
                continue
        elif any(_has_same_code(run, other) for other in others):
            raise InputError(f"Two different runs are both called {run.label}, seed {run.seed}.")
        others.append(run)
        runs.append(run)
    commands = dict.fromkeys(part.about["command"] for part in parts if "command" in part.about)
    references = [each for part in parts for each in references_of(part)]
    about = {"command": "\n".join(commands), "references": references}
    return Results(runs, {key: value for key, value in about.items() if value})


def _has_same_code(run: Result, other: Result) -> bool:
    ours, theirs = run.code_versions, other.code_versions
    return all(ours[name] == theirs[name] for name in ours.keys() & theirs.keys())


def _with_data_sets_apart(parts: Sequence[Results]) -> list[Results]:
    """Different data under one name, as north/sales.csv and south/sales.csv have, is numbered.

    What one part has under one name is one data set, even if each seed drew its own rows.
    """
    data_sets: dict[str, list[set[str]]] = {}
    numbers: list[dict[str, int]] = [{} for _ in parts]
    for part, number_of in zip(parts, numbers, strict=True):
        for label, origins in _origins(part.runs).items():
            known = data_sets.setdefault(label, [])
            if not any(origins & each for each in known):
                known.append(origins)
            number_of[label] = next(i for i, each in enumerate(known, 1) if origins & each)
    return [
        _renamed(part, {k: f"{k} ({n})" for k, n in number_of.items() if len(data_sets[k]) > 1})
        for part, number_of in zip(parts, numbers, strict=True)
    ]


def _origins(runs: list[Result]) -> dict[str, set[str]]:
    origins: dict[str, set[str]] = {}
    for run in runs:
        if origin := run.provenance.get("origin"):
            origins.setdefault(run.stream_label, set()).add(origin)
    return origins


def _renamed(part: Results, names: dict[str, str]) -> Results:
    if not names:
        return part
    runs = [replace(r, stream_label=names.get(r.stream_label, r.stream_label)) for r in part.runs]
    references = [
        each | {"streams": [names.get(stream, stream) for stream in each["streams"]]}
        for each in references_of(part)
    ]
    return Results(runs, part.about | {"experiments": [], "references": references})


def _check_one_data_a_seed(runs: list[Result]) -> None:
    data_by_seed: dict[tuple[str, int], object] = {}
    for run in runs:
        data = run.provenance.get("data")
        if data and data_by_seed.setdefault((run.stream_label, run.stream_seed), data) != data:
            raise InputError(
                f"Runs on different data are all called {run.stream_label}, so they cannot be "
                "compared. Give the streams labels in a study, or show each folder by itself."
            )


def still_current(earlier: list[Result], last: list[Result]) -> list[Result]:
    """Those of a folder's earlier runs, given oldest first, that no later run has outdated."""
    newest_first = [*last, *reversed(earlier)]
    streams: dict[str, list[Result]] = {}
    for run in newest_first:
        streams.setdefault(run.stream_label, []).append(run)
    current = {id(run) for runs in streams.values() for run in _current(runs, last)}
    return [run for run in earlier if id(run) in current]


def _current(runs: list[Result], last: list[Result]) -> Iterator[Result]:
    """Of one stream's runs, newest first: those with its newest data and their method's code."""
    label = runs[0].stream_label
    origins = {
        run.provenance.get("origin") for run in (runs[0], *last) if run.stream_label == label
    }
    outdated = _outdated_data(runs)
    newest: dict[str, Result] = {}
    taken: set[tuple[str, int]] = set()
    for run in runs:
        model = newest.setdefault(run.label, run)
        known = run.provenance
        is_like = (
            known.get("origin") in origins
            and known.get("data") not in outdated
            and run.method_settings == model.method_settings
            and _has_same_code(run, model)
        )
        if is_like and (run.label, run.seed) not in taken:
            taken.add((run.label, run.seed))
            yield run


def _outdated_data(runs: list[Result]) -> set[object]:
    """Once a seed's data has changed, data that no later run has used may be old too."""
    newest: dict[int, object] = {}
    confirmed: set[object] = set()
    for run in runs:
        data = run.provenance.get("data")
        if newest.setdefault(run.stream_seed, data) != data:
            return {each.provenance.get("data") for each in runs} - confirmed
        confirmed.add(data)
    return set()
