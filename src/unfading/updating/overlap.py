"""Which rows of a new batch an earlier one has brought already, and which it corrects.

Equal rows alone prove nothing: in a table with few distinct values, most rows repeat by chance.
"""

import math
from dataclasses import dataclass

import numpy as np

from unfading.contract import Array
from unfading.updating.row_keys import RowKeys

NONE = -1
NEARLY_ALL = 0.99
# Fewer known inputs with other targets, among otherwise new rows, are the noise of real labels.
FEWEST_CORRECTIONS, FEWEST_ROWS = 0.05, 10


@dataclass(frozen=True, eq=False)
class Overlap:
    """For each new row, the position of an earlier one, or NONE."""

    repeats: Array  # with the same inputs and target
    same_inputs: Array  # with another target
    is_correction: bool  # whether those are meant to replace the earlier targets


def overlap(old: RowKeys, new: RowKeys) -> Overlap:
    old, new = _comparable(old, new)
    shared = old.hashes.keys()
    repeats = _repeats(old, new)
    is_repeat = repeats != NONE
    rest = np.setdiff1d(np.arange(len(old.of("inputs"))), repeats)
    same_inputs = np.full(len(repeats), NONE)
    if not len(rest) or is_repeat.all():
        return Overlap(repeats, same_inputs, False)

    before, after = old.of("inputs", "time"), new.of("inputs", "time")
    found = _pairs(before[rest], after[~is_repeat])
    same_inputs[~is_repeat] = np.where(found == NONE, NONE, rest[found])
    same_inputs[~_is_single(before)[same_inputs]] = NONE
    same_inputs[old.hashes["target"][same_inputs] == new.hashes["target"]] = NONE
    are_named = new.are_distinctive or "time" in shared or is_repeat.any()
    if "id" in shared and not np.isin(new.hashes["id"], old.hashes["id"]).any():
        are_named = False
    if not (are_named and _is_beyond_chance(before, after, new.are_distinctive)):
        return Overlap(repeats, np.full(len(repeats), NONE), False)
    known = np.count_nonzero(same_inputs != NONE) + is_repeat.sum()
    return Overlap(
        repeats,
        same_inputs,
        known >= min(FEWEST_ROWS, FEWEST_CORRECTIONS * min(len(before), len(after))),
    )


def cumulative_rows(old: RowKeys, new: RowKeys) -> Array | None:
    """Marks the repeats, if the new batch has all of the earlier rows. Their order can show it."""
    old, new = _comparable(old, new)
    before, after = (each.of("inputs", "target", "time") for each in (old, new))
    if not 2 * FEWEST_ROWS <= len(before) <= len(after) or len(np.unique(before)) < 3:
        return None
    for start in (0, len(after) - len(before)):
        if (after[start : start + len(before)] == before).all():
            return np.isin(np.arange(len(after)), np.arange(start, start + len(before)))
    is_repeat = _pairs(before, after) != NONE
    has_all = is_repeat.sum() == len(before)
    return is_repeat if has_all and _is_beyond_chance(before, after, new.are_distinctive) else None


def has_other_inputs(old: RowKeys, new: RowKeys) -> bool:
    """Whether the earlier rows come again, by their targets, ids and dates, with other inputs."""
    old, new = _comparable(old, new)
    before, after = (each.of("target", "time", "id") for each in (old, new))
    if len(before) < 2 * FEWEST_ROWS or np.isin(before, after).mean() < NEARLY_ALL:
        return False
    have_changed = _pair_count(old, new, "inputs", "target") < len(before) / 2
    are_telling = _is_single(before).mean() > 0.9 and _is_beyond_chance(before, after, False)
    return bool(have_changed and are_telling)


def with_same_inputs(old: RowKeys, new: RowKeys) -> Array:
    """For each new row, the position of an earlier one with its inputs, or NONE."""
    old, new = _comparable(old, new)
    return _pairs(old.of("inputs", "time"), new.of("inputs", "time"))


def _comparable(old: RowKeys, new: RowKeys) -> tuple[RowKeys, RowKeys]:
    shared = old.hashes.keys() & new.hashes.keys()
    before, after = ({name: each.hashes[name] for name in shared} for each in (old, new))
    return RowKeys(before, new.twins), RowKeys(after, new.twins)


def _repeats(old: RowKeys, new: RowKeys) -> Array:
    for tags in (("time", "id"), ("time",)):
        if old.hashes.keys() & tags and _tags_agree(old, new, tags):
            return _pairs(old.of("inputs", "target", *tags), new.of("inputs", "target", *tags))
    parts = ["inputs", "target"]
    # A date that changed is that of the export, unless targets changed with it, as in a panel.
    if _pair_count(old, new, *parts) < NEARLY_ALL * _pair_count(old, new, "inputs"):
        parts.append("time")
    before, after = old.of(*parts), new.of(*parts)
    is_telling = _is_single(before)
    has_all = _pair_count(old, new, *parts) >= NEARLY_ALL * len(before)
    if not (new.are_distinctive or has_all or ("time" in parts and "time" in old.hashes)):
        is_telling &= _is_single(old.hashes["target"])
    if not _is_beyond_chance(before, after, new.are_distinctive, is_telling):
        return np.full(len(after), NONE)
    # Of a row that is common in both, no larger a share is a repeat than of the telling rows.
    share = np.isin(before[is_telling], after).mean()
    kept = np.flatnonzero(_occurrence(before) < np.maximum(np.round(share * _counts(before)), 1))
    found = _pairs(before[kept], after)
    return np.where(found == NONE, NONE, kept[found])


def _tags_agree(old: RowKeys, new: RowKeys, tags: tuple[str, ...]) -> bool:
    """Whether the earlier rows whose date or id is in the new batch are all there themselves."""
    tagged = np.count_nonzero(np.isin(old.of(*tags), new.of(*tags)))
    paired = _pair_count(old, new, "inputs", "target", *tags)
    is_enough = tagged >= min(FEWEST_ROWS, len(old.hashes["inputs"]))
    return bool(is_enough and paired >= NEARLY_ALL * tagged)


def _is_beyond_chance(
    old: Array, new: Array, are_distinctive: bool, is_telling: Array | None = None
) -> bool:
    """Do more of the earlier rows that occur once come again than new draws would bring?

    Good and Turing's estimate of their chance goes by the number of rows that occur twice.
    """
    counts = _counts(old)
    telling = old[counts == 1 if is_telling is None else is_telling]
    if not len(telling):
        return False
    twice = np.count_nonzero(counts == 2) / 2 + (not are_distinctive)
    chance = 1 - math.exp(-2 * twice * len(new) / (np.count_nonzero(counts == 1) * len(old)))
    expected = chance * len(telling)
    variance = expected * (1 - chance) + (expected * (1 - chance)) ** 2 / max(twice, 1)
    return bool(np.isin(telling, new).sum() > expected + 4 * math.sqrt(variance))


def _pair_count(old: RowKeys, new: RowKeys, *parts: str) -> int:
    return int(np.count_nonzero(_pairs(old.of(*parts), new.of(*parts)) != NONE))


def _pairs(old: Array, new: Array) -> Array:
    """The second occurrence of a value in `new` pairs with its second in `old`, and so on."""
    order = np.argsort(old, kind="stable")
    places = np.searchsorted(old[order], new) + _occurrence(new)
    found = order[places.clip(max=len(old) - 1)]
    return np.where((places < len(old)) & (old[found] == new), found, NONE)


def _occurrence(values: Array) -> Array:
    order = np.argsort(values, kind="stable")
    occurrence = np.empty(len(values), dtype=np.int64)
    occurrence[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return occurrence


def _counts(values: Array) -> Array:
    _, of_row, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(counts[of_row])


def _is_single(values: Array) -> Array:
    return np.asarray(_counts(values) == 1)
