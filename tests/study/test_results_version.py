"""Stored runs are reused until RESULTS_VERSION is raised, so it must rise whenever scores move."""

import pytest
from pytest import approx

import unfading
from helpers import small_classes, small_labels, small_values
from unfading.result import RESULTS_VERSION

# If a score here changes on purpose, raise RESULTS_VERSION and pin the new scores under it. The
# runs are too short for rounding to grow, so the scores hold on any processor.
PINNED_VERSION = 1
TORCH = "trainer=torch,precision=float32"
PINNED = [
    (small_values, "naive:steps=8,trainer=fused", -0.37857),
    (small_values, f"ewc+replay:steps=8,{TORCH}", -0.23327),
    (small_values, f"si:steps=8,{TORCH}", -0.37845),
    (small_values, "ridge:features=100", 1.8775),
    (small_values, "boosting:trees=5", -0.63673),
    (small_labels, "ncm", 3.1467),
    (small_labels, "unmix:features=30", 3.1522),
    (small_labels, f"icarl-norm:epochs=2,{TORCH}", 1.6381),
    (small_classes, f"der:epochs=2,{TORCH}", 2.0833),
]


@pytest.mark.parametrize(("stream", "method", "score"), PINNED, ids=[row[1] for row in PINNED])
def test_a_score_moves_only_with_the_version_of_the_results(stream, method, score):
    curve = unfading.evaluate(unfading.learners.make(method), stream(), device="cpu").curve
    assert (RESULTS_VERSION, sum(curve)) == (PINNED_VERSION, approx(score, rel=1e-3))


def test_a_stored_run_outlives_an_edit_of_unfading_but_not_a_new_version(monkeypatch, capsys):
    def run():
        (result,) = unfading.run(small_labels(), ["ncm"], [0], "out").runs
        return "Reusing 1" in capsys.readouterr().err, result.provenance["unfading_code"]

    was_reused, code = run()
    monkeypatch.setattr("unfading.evaluation.evaluator.own_code", lambda: "edited")
    assert not was_reused and run() == (True, code)
    monkeypatch.setattr("unfading.study.jobs.RESULTS_VERSION", RESULTS_VERSION + 1)
    assert run() == (False, "edited")
