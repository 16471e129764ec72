"""Seeded simulations of the gates. `python benchmarks/gates.py` prints the manual's rates."""

import numpy as np

from unfading.metrics.built_in import BUILT_IN
from unfading.metrics.changes import RowGroup, beyond, changes, part_groups
from unfading.metrics.metric import Answers

ERRORS = {
    "normal": lambda rng, rows: rng.normal(size=rows),
    "skewed": lambda rng, rows: (rng.lognormal(size=rows) - np.exp(0.5)) / 2.16,
    "heavy-tailed": lambda rng, rows: rng.standard_t(3, rows) / 3**0.5,
}
CASES = [*ERRORS, "a 2% class"]
SEGMENT_SIZES = [60, 3, 8, 15, 15, 24, 25, 50, 100, 200, 500, 1000]
ROWS = sum(SEGMENT_SIZES)


def model_answers(case, rng, truth, is_ruined=False):
    """Errors have a deviation of 1 beside the truth's 3. A ruined model's are doubled, or it finds
    the rare class a tenth of the time in place of 60%."""
    if case in ERRORS:
        errors = ERRORS[case](rng, len(truth)) * (2 if is_ruined else 1)
        return Answers(truth[:, None], (truth + errors)[:, None])
    found = rng.random(len(truth)) < np.where(truth, 0.1 if is_ruined else 0.6, 0.005)
    return Answers(np.c_[~truth, truth], np.c_[~found, found], ("common", "rare"))


def refusal_rate(case, is_ruined, trials, max_drop, rows=ROWS, has_segments=False):
    rng, refusals = np.random.default_rng(0), 0
    metric = BUILT_IN["r2" if case in ERRORS else "accuracy"]
    for _ in range(trials):
        truth = 3 * rng.normal(size=rows) if case in ERRORS else rng.random(rows) < 0.02
        old, new = model_answers(case, rng, truth), model_answers(case, rng, truth, is_ruined)
        groups = part_groups(metric, old)
        if has_segments:
            segments = np.split(np.arange(rows), np.cumsum(SEGMENT_SIZES)[:-1])
            groups += [RowGroup("segment", str(i), each) for i, each in enumerate(segments)]
        overall, found = changes(metric, old, new, groups)
        refusals += bool(beyond([overall, *found], max_drop))
    return refusals / trials


def batch(case, rng, rows, is_ruined=False):
    """For `learn`. A ruined batch has the opposite effect, or lacks its rare labels."""
    x = rng.normal(size=rows)
    if case in ERRORS:
        return {"x": x, "y": (-3 if is_ruined else 3) * x + ERRORS[case](rng, rows)}
    is_rare = rng.random(rows) < 0.02
    return {"x": x + 4 * is_rare, "y": np.where(is_rare & (not is_ruined), "rare", "common")}


def lasting_errors(rng, rows, memory=0.9):
    """Each hour's error keeps `memory` of the one before. Their deviation is 1."""
    fading = memory ** np.arange(int(10 / (1 - memory)))
    return np.convolve(
        rng.normal(size=rows + len(fading) - 1), fading / np.linalg.norm(fading), "valid"
    )
