"""Seeded simulations of `compare`. `python benchmarks/gates.py` prints the manual's rates.

Each case draws two models and compares them. It says whether the gate refused equal models, or
whether it found what was ruined.
"""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import unfading

ERRORS = {
    "normal": lambda rng, rows: rng.normal(size=rows),
    "skewed": lambda rng, rows: (rng.lognormal(size=rows) - np.exp(0.5)) / 2.16,
    "heavy-tailed": lambda rng, rows: rng.standard_t(3, rows) / 3**0.5,
}
SEGMENTS = np.repeat(np.arange(12), [60, 3, 8, 15, 15, 24, 25, 50, 100, 200, 500, 1000])
SHOPS = np.repeat(np.arange(300), 20)
HOURS = np.arange("2024-01-01T00", "2025-01-01T00", dtype="datetime64[h]").astype("datetime64[ms]")
JUNE = HOURS.astype("datetime64[M]") == np.datetime64("2024-06")


def lasting_errors(rng, rows, memory=0.9):
    """Each hour's error keeps `memory` of the one before. Their deviation is 1."""
    fading = memory ** np.arange(int(10 / (1 - memory)))
    noise = rng.normal(size=rows + len(fading) - 1)
    return np.convolve(noise, fading / np.linalg.norm(fading), "valid")


def is_refused(truth, old, new, by, ruined, max_drop, period=""):
    """If the group `ruined` is named, it must be among those that break the gate."""
    table = {"y_true": truth, "y_pred": old, "part": by}
    found = unfading.compare(table, {"y_pred": new}, by=f"part{period}", max_drop=max_drop)
    return any(each["value"] == ruined for each in found.broken) if ruined else found.refused


def independent(errors, rng, is_ruined, max_drop):
    """Errors have a deviation of 1 beside the truth's 3. A ruined model's are doubled."""
    rows = len(SEGMENTS)
    truth, old, new = 3 * rng.normal(size=rows), errors(rng, rows), errors(rng, rows)
    return is_refused(truth, truth + old, truth + new * (1 + is_ruined), SEGMENTS, None, max_drop)


def rare_class(rng, is_ruined, max_drop):
    """A ruined model finds it a tenth of the time, in place of 60%."""
    is_rare = rng.random(len(SEGMENTS)) < 0.02
    old, new = (
        rng.random(len(is_rare)) < np.where(is_rare, recall, 0.005)
        for recall in (0.6, 0.1 if is_ruined else 0.6)
    )
    names = (np.where(each, "rare", "common") for each in (is_rare, old, new))
    return is_refused(*names, SEGMENTS, None, max_drop)


def hourly(rng, is_ruined, max_drop):
    """A ruined model's errors are tripled in June."""
    truth = rng.normal(10, 1, len(HOURS))
    old, new = (0.6 * lasting_errors(rng, len(HOURS)) for _ in range(2))
    new = new * np.where(JUNE & is_ruined, 3, 1)
    return is_refused(
        truth, truth + old, truth + new, HOURS, is_ruined and "2024-06", max_drop, ":month"
    )


def shops_of_classes(rng, is_ruined, max_drop):
    """Both are right 85% of the time. A ruined model is never right in one shop."""
    truth = rng.random(len(SHOPS)) < 0.5
    old, new = (truth ^ (rng.random(len(SHOPS)) > 0.85) for _ in range(2))
    new = np.where((SHOPS == 7) & is_ruined, ~truth, new)
    names = (np.where(each, "yes", "no") for each in (truth, old, new))
    return is_refused(*names, SHOPS, is_ruined and "7", max_drop)


def shops_of_numbers(rng, is_ruined, max_drop):
    """The shops differ in size. A ruined model's errors are ten times as large in one of them."""
    truth, old, new = rng.normal(size=(3, len(SHOPS))) * rng.lognormal(size=300)[SHOPS]
    new = new * np.where((SHOPS == 7) & is_ruined, 10, 1)
    return is_refused(
        3 * truth, 3 * truth + old, 3 * truth + new, SHOPS, is_ruined and "7", max_drop
    )


def language_tasks(rng, is_ruined, max_drop):
    """Each has 200 questions of varied difficulty. A ruined model loses half of one score."""
    chances = rng.beta(0.7, 0.7, (40, 200))
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "old.json"), Path(folder, "new.json")
        for file, skill in zip(files, (1, 0.5 if is_ruined else 1), strict=True):
            results, samples = {}, {}
            for number, chance in enumerate(chances):
                plain, normed = rng.random((2, 200)) < chance * (skill if number == 7 else 1)
                results[f"task{number}"] = {
                    "acc,none": plain.mean(),
                    "acc_norm,none": normed.mean(),
                }
                samples[f"task{number}"] = [
                    {"doc_id": i, "filter": "none", "acc": a, "acc_norm": b}
                    for i, (a, b) in enumerate(zip(plain.tolist(), normed.tolist(), strict=True))
                ]
            file.write_text(json.dumps({"results": results, "samples": samples}))
        found = unfading.compare(*files, max_drop=max_drop)
    return any(each["value"] == "task7" for each in found.broken) if is_ruined else found.refused


GATE_CASES = {
    **{f"{name} errors": partial(independent, errors) for name, errors in ERRORS.items()},
    "a class with 2% of the rows": rare_class,
    "hourly errors": hourly,
    "300 shops, classes": shops_of_classes,
    "300 shops, numbers": shops_of_numbers,
    "40 language tasks": language_tasks,
}


def refusal_rate(case, is_ruined, trials, max_drop=0.05):
    rng = np.random.default_rng(0)
    return np.mean([GATE_CASES[case](rng, is_ruined, max_drop) for _ in range(trials)])
