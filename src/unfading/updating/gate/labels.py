"""Labels that changed their spelling, went missing, or changed places."""

import re
import shlex
import unicodedata
from dataclasses import replace

import numpy as np

from unfading.contract import Array
from unfading.errors import some_of
from unfading.updating.gate.arrival import Arrival
from unfading.updating.gate.skill import ranks, skill_of

FEWEST_EXPECTED_ROWS = 7  # a class with so many to be expected has none once in a thousand batches
FEWEST_MOVED_ROWS, MOST_PREDICTED_ROWS = 20, 50_000
# How far a class's mean may lie from its earlier one, as a share of its variance, if it is the
# same class. Where every label has changed in a plain table, drift may have moved them further.
SAME_PLACE, SAME_PLACE_AFTER_DRIFT = 0.03, 1.0


def misspelled(arrival: Arrival) -> str | None:
    if arrival.answers is None:
        return None
    known, present = arrival.answers.classes, np.unique(arrival.batch.y).tolist()
    by_letters = {_letters(name): name for name in known}
    new = [name for name in present if name not in known]
    pairs = [(by_letters[_letters(name)], name) for name in new if _letters(name) in by_letters]
    if not pairs and new and arrival.hierarchy is None:
        pairs = _all_renamed(arrival, present) or _renamed(arrival, new)
    if not pairs:
        return None
    changed = some_of(f"'{now}' for '{old}'" for old, now in pairs)
    return (
        f"Its labels seem to be spelled in a new way: {changed}. If the names have changed for "
        f"good, rename each, as in --rename {shlex.quote('='.join(pairs[0]))}."
    )


def vanished(arrival: Arrival) -> str | None:
    """A class that the batch all but lacks, though the model finds its rows in it as ever."""
    answers, y = arrival.answers, arrival.batch.y
    if answers is None or arrival.predict is None:
        return None
    classes, is_known = answers.classes, np.isin(y, answers.classes)
    # The least of the recent shares, so that classes which come in turns are not missed.
    expected = _recent(arrival, "labelled", len(classes)).min(axis=0) * is_known.sum()
    names, sizes = np.unique(y, return_counts=True)
    size_of = dict(zip(names.tolist(), sizes.tolist(), strict=True))
    labelled = np.array([size_of.get(name, 0) for name in classes])
    lacking = (expected >= FEWEST_EXPECTED_ROWS) & (labelled <= expected / 10)
    for i in np.flatnonzero(lacking):  # its rows may have a finer or a coarser label
        related = sum(
            size for name, size in size_of.items() if arrival.are_related(name, classes[i])
        )
        lacking[i] = related <= expected[i] / 10
    if not lacking.any():
        return None
    rows = np.flatnonzero(is_known)[:: len(y) // MOST_PREDICTED_ROWS + 1]
    predicted = arrival.predict(rows, {}).mean(axis=0)
    usually_predicted = _recent(arrival, "predicted", len(classes)).min(axis=0)
    is_found = (predicted >= usually_predicted / 2) & ((predicted > 0) | (len(names) == 1))
    if len(names) == 1 and len(arrival.profiles) >= 3:  # it would be the first with one class
        is_found[:] = True
    if not (lacking & is_found).any():
        return None
    gone = some_of(repr(classes[i]) for i in np.flatnonzero(lacking & is_found))
    if len(names) == 1:
        return f"Every row is '{names[0]}', and none is {gone}. Are its labels complete?"
    return (
        f"It has next to no rows of {gone}, though the model finds as many such rows in it as "
        "ever. Are its labels complete?"
    )


def exchanged(arrival: Arrival) -> str | None:
    """The rows of one known class carry the label of another, whose own rows carry a third."""
    if arrival.answers is None or not arrival.profiles:
        return None
    y = arrival.batch.y[arrival.rows]
    moved = {a: b for a, b in _sources(arrival).items() if not arrival.are_related(a, b)}
    chained = {label: source for label, source in moved.items() if label in moved.values()}
    if not chained or np.isin(y, [*chained, *chained.values()]).sum() < FEWEST_MOVED_ROWS:
        return None
    is_moved = np.isin(y, list(moved))
    given = np.array(arrival.answers.classes)[_finest(arrival.answers.predictions)]
    agreement = np.mean([moved[a] == b for a, b in zip(y[is_moved], given[is_moved], strict=True)])
    if agreement < arrival.pooled("right")[0] - 0.15:
        return None
    shown = some_of(f"'{source}' as '{label}'" for label, source in chained.items())
    return f"Its labels seem to have changed places: it labels the rows of {shown}."


def _renamed(arrival: Arrival, new: list[str]) -> list[tuple[str, str]]:
    """New labels that each take over a missing class's rows, in the very same place."""
    y, sources = arrival.batch.y, _sources(arrival, 0.8)
    pairs = [(sources[name], name) for name in new if name in sources and sources[name] not in y]
    return [pair for pair in pairs if (_distance(arrival, *pair) or np.inf) < SAME_PLACE]


def _all_renamed(arrival: Arrival, present: list[str]) -> list[tuple[str, str]]:
    """As many labels as before, all new, which the model tells apart as it did the old ones."""
    answers = arrival.answers
    assert answers
    usual = np.flatnonzero(_recent(arrival, "labelled", len(answers.classes))[-1])
    are_all_new = not set(present) & set(answers.classes)
    if not (arrival.is_plain_table and are_all_new and len(present) == len(usual) > 1):
        return []
    from scipy.optimize import linear_sum_assignment

    scores = (answers.predictions if answers.scores is None else answers.scores)[:, usual]
    truth = arrival.batch.y[arrival.rows][:, None] == np.array(present)
    mean_ranks = (
        np.array([ranks(each) for each in scores.T]) @ truth / truth.sum(axis=0).clip(min=1)
    )
    labels = linear_sum_assignment(mean_ranks, maximize=True)[1]
    renamed = replace(
        answers, truth=truth[:, labels], predictions=truth, scores=scores, probabilities=None
    )
    if not skill_of(renamed)[0] > 0.7 * arrival.usual_skill()[0] > 0.2:
        return []
    pairs = [(answers.classes[old], present[new]) for old, new in zip(usual, labels, strict=True)]
    are_near = all((_distance(arrival, *pair) or 0) < SAME_PLACE_AFTER_DRIFT for pair in pairs)
    return pairs if are_near else []


def _sources(arrival: Arrival, most: float = 0.5) -> dict[str, str]:
    """For a label, the class that the model gives to `most` of its rows, and as mostly to them."""
    assert arrival.answers
    names, of_row = np.unique(arrival.batch.y[arrival.rows], return_inverse=True)
    table = np.zeros((len(names), len(arrival.answers.classes)))
    np.add.at(table, (of_row, _finest(arrival.answers.predictions)), 1)
    totals = np.maximum(table.sum(axis=1, keepdims=True), table.sum(axis=0))
    found = np.argwhere((table > most * totals) & (table >= 3))
    return {str(names[label]): arrival.answers.classes[source] for label, source in found}


def _finest(predictions: Array) -> Array:
    """A class is seldom taught before its ancestors, so the last one given is the finest."""
    return np.asarray(predictions.shape[1] - 1 - predictions[:, ::-1].argmax(axis=1))


def _distance(arrival: Arrival, old: str, new: str) -> float | None:
    """The squared distance of two classes' means, in variances, less what chance may explain."""
    assert arrival.held_rows_of
    earlier, rows = arrival.held_rows_of(old), arrival.rows[arrival.batch.y[arrival.rows] == new]
    if earlier is None or min(len(earlier), len(rows)) < 5:
        return None
    later = np.asarray(arrival.batch.x[rows])[:, : earlier.shape[1]]
    squares = np.square(earlier.mean(axis=0) - later.mean(axis=0))
    variances = (earlier.var(axis=0, ddof=1) + later.var(axis=0, ddof=1)) / 2
    varies = np.ptp(earlier, axis=0) > 0
    if not varies.any():
        return None
    noise = (1 / len(earlier) + 1 / len(later)) * (1 + 3 * np.sqrt(2 / varies.sum()))
    return float(
        np.mean((squares[varies] / variances[varies].clip(min=1e-12)).clip(max=100)) - noise
    )


def _recent(arrival: Arrival, key: str, classes: int) -> Array:
    """A row for each recent batch, and a column for each class."""
    shares = [profile[key] for profile in arrival.profiles if key in profile] or [np.zeros(0)]
    return np.array([np.pad(each, (0, classes - len(each))) for each in shares])


def _letters(name: str) -> str:
    """Letter case, spaces, underscores and a last full stop do not make another class."""
    plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
    return re.sub(r"(?<=\d)\.0+$|[\s_]+|(?<=[^\W\d])-(?=[^\W\d])", "", plain)
