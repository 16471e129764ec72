"""Inputs that a model should not get: ids, sentences, and columns that give the target away."""

import re

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.errors import InputError, some_of
from unfading.features.encoder import text_advice
from unfading.readers.tables.columns import Cells
from unfading.readers.tables.supervised import Examples

FEWEST_ROWS, MOST_ROWS = 15, 5000
_ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|index|key|uuid|no))$|[a-z](Id|ID)$")
_EMAIL_ADDRESS = r"^[^@\s]+@[^@\s]+\.\w+$"


def unfit_inputs(examples: Examples, rows: Array) -> dict[str, str]:
    """The columns to leave out of an encoding, each with the warning that says so."""
    types, cells = examples.types, examples.cells
    used = [name for name in types if types[name] != "empty"]
    leading, spread = np.sort(rows)[:MOST_ROWS], rows[:: len(rows) // MOST_ROWS + 1]
    unfit = {}
    for name in used:
        if name in examples.named or types[name] in ("date", "time"):
            continue
        to_use = "To use it, name it in --features."
        if _holds_addresses(cells[name][spread]):
            unfit[name] = f"Column '{name}' holds e-mail addresses, so it is left out. {to_use}"
        elif _is_prose(cells[name][spread]):
            unfit[name] = f"Column '{name}' holds sentences, so it is left out. {text_advice(name)}"
        elif _is_id(name, cells[name][leading]):
            unfit[name] = f"Column '{name}' looks like a row id, so it is left out. {to_use}"
    if len(unfit) < len(used) or examples.prose:
        return unfit
    if len(used) == 1 and types[used[0]] == "number" and not _ID_NAME.search(used[0]):
        return {}  # a table's one input may well count up, as the x of a curve does
    raise InputError(f"No column is left to predict from. {next(iter(unfit.values()))}")


def leak_warnings(examples: Examples, rows: Array) -> list[str]:
    cells, y = examples.cells, examples.targets.y
    if len(rows) < FEWEST_ROWS:
        return []
    spread = rows[:: len(rows) // MOST_ROWS + 1]
    sample = {name: column[spread] for name, column in cells.items()}
    numbers = {name: c for name, c in sample.items() if isinstance(c, np.ndarray)}
    leaks = [name for name, column in sample.items() if _tells(column, y[spread])]
    for target in y[spread].T if y.ndim == 2 and not leaks else ():
        leaks += _exact_combination(numbers, target)
    if not leaks:
        return []
    return [
        f"The target can be read off {some_of(map(repr, leaks))}. If that is not known when "
        f"predicting, the scores mean nothing: add --drop {','.join(leaks)}."
    ]


def _holds_addresses(column: Cells) -> bool:
    if not isinstance(column, pl.Series):
        return False
    return bool(column.str.contains(_EMAIL_ADDRESS).sum() > column.count() / 2)


def _is_prose(column: Cells) -> bool:
    if (
        not isinstance(column, pl.Series)
        or len(texts := column.drop_nulls().unique()) < FEWEST_ROWS
    ):
        return False
    words = texts.str.count_matches(r"\S+").to_numpy()
    is_long = words.mean() >= 3 or texts.str.contains(r"[\p{Han}\p{Thai}\p{Hiragana}]{6}").any()
    return bool(is_long and len(texts) > column.count() / 5)


def _is_id(name: str, column: Cells) -> bool:
    """By its values alone. One that is called an id may also repeat, as a customer's does."""
    known = (
        column.drop_nulls().to_numpy()
        if isinstance(column, pl.Series)
        else column[~np.isnan(column)]
    )
    distinct = len(np.unique(known)) / max(len(known), 1)
    is_called_id = name.lower().endswith("id") and bool(_ID_NAME.search(name))
    if len(known) < FEWEST_ROWS:
        return is_called_id and distinct == 1
    is_called_so = (is_called_id and distinct > 0.5) or (
        bool(_ID_NAME.search(name)) and distinct == 1
    )
    if isinstance(column, pl.Series):
        return is_called_so or distinct > 0.95
    if (known % 1 != 0).any():
        return False
    return is_called_so or bool(distinct == 1 and np.ptp(known) < 2 * len(known))


def _tells(column: Cells, y: Array) -> bool:
    if isinstance(column, pl.Series):
        groups = np.unique(column.fill_null("").to_numpy(), return_inverse=True)[1]
        if groups.max() >= len(groups) / 3:
            return False
    else:
        column, y = column[~np.isnan(column)], y[~np.isnan(column)]
        if len(y) < FEWEST_ROWS or not np.ptp(column):
            return False
        if y.ndim == 2:
            return any(np.ptp(t) and abs(np.corrcoef(column, t)[0, 1]) > 0.995 for t in y.T)
        groups = np.unique(column, return_inverse=True)[1]
    y = y.reshape(len(y), -1)
    order = np.argsort(groups, kind="stable")
    changes = (np.diff(y[order], axis=0) != 0).any(axis=1)
    is_fixed_by_group = not (changes & (np.diff(groups[order]) == 0)).any()
    # Where every value is distinct, only classes that lie in unbroken ranges are telling.
    is_in_ranges = changes.sum() < len(np.unique(y, axis=0)) < len(y) / 5
    return bool(changes.any() and is_fixed_by_group and (groups.max() < len(y) / 3 or is_in_ranges))


def _exact_combination(numbers: dict[str, Array], target: Array) -> list[str]:
    """Columns whose weighted sum is the target, as when a total stands beside its parts."""
    usable = {n: c for n, c in numbers.items() if np.isfinite(c).all() and np.ptp(c)}
    if not usable or len(usable) > min(len(target) / 3, 500) or not np.ptp(target):
        return []
    x = np.column_stack([*usable.values(), target])
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    weights = np.linalg.lstsq(x[:, :-1], x[:, -1])[0]
    if np.mean((x[:, :-1] @ weights - x[:, -1]) ** 2) > 1e-6:
        return []
    return [name for name, weight in zip(usable, weights, strict=True) if abs(weight) > 1e-3]
