from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from helpers import with_links
from unfading import evaluate, learners, streams
from unfading.learners.closed_form.lineage.prototypes import MOST_PROTOTYPES


def clouds(plan, rows=120, spread=0.3):
    """`plan` lists (task, label, centre)."""
    rng = np.random.default_rng(0)
    x = np.vstack([3 * np.eye(8)[centre] + rng.normal(0, spread, (rows, 8)) for *_, centre in plan])
    return x, *(np.repeat([each[i] for each in plan], rows) for i in (1, 0))


@pytest.mark.parametrize(
    "settings", [{}, {"depth": 3}, {"depth": 4, "children": 2}, {"dim": 200, "noise": 2}]
)
def test_it_finds_the_hierarchy_at_any_depth(settings):
    result = evaluate(learners.Lineage(), streams.load("iirc-toy", **settings))
    found = result.diagnostics["hierarchy"]
    assert (found["wrong"], found["missed"]) == ({}, {})
    assert found["found_links"] == found["true_links"] >= 12
    assert min(result.curve) > 0.9 and result.cost["stored_rows"] == 0


def test_the_units_of_the_inputs_do_not_matter():
    stream = streams.load("iirc-toy")
    rescaled = replace(stream, x=(stream.x * 10.0 ** np.linspace(-3, 3, 32)).astype(np.float32))
    assert evaluate(learners.Lineage(), rescaled).curve == approx(
        evaluate(learners.Lineage(), stream).curve, abs=0.005
    )


def test_a_flat_stream_gets_no_links():
    stream = with_links(streams.from_arrays(*clouds([(i // 2, f"c{i}", i) for i in range(8)])))
    result = evaluate(learners.Lineage(), stream)
    assert result.diagnostics["hierarchy"]["parents"] == {} and result.metrics["acc"] == 1


def test_an_untaught_child_gets_its_parent_alone_and_classes_can_come_back():
    plan = [
        (0, "bear", 0),
        (0, "bear", 1),
        (0, "bus", 2),
        (1, "polar", 0),
        (2, "bus", 3),
        (2, "bear", 4),
    ]
    stream = streams.from_arrays(*clouds(plan), hierarchy={"bear": ["polar"], "bus": []})
    learner = learners.Lineage()
    evaluate(learner, stream)
    names = np.array(stream.labels.classes)
    predicted = ["|".join(names[row]) for row in learner.predict(3 * np.eye(8)[:5])]
    assert predicted == ["bear|polar", "bear", "bus", "bus", "bear"]


def test_prototypes_are_means_of_many_rows_and_bounded_in_number():
    learner = learners.Lineage(prototype_rows=10)
    plan = [(task, name, centre) for task in range(30) for centre, name in enumerate("ab")]
    stream = streams.from_arrays(*clouds(plan, rows=150))
    evaluate(learner, stream)
    kept, x = (
        learner.prototypes,
        stream.x[np.concatenate([task.train for task in stream])].astype(float),
    )
    assert kept.counts.min() >= 10 and len(kept.counts) <= 2 * MOST_PROTOTYPES
    np.testing.assert_allclose(
        kept.scatter + kept.means.T * kept.counts @ kept.means, x.T @ x, atol=1e-6
    )


@pytest.mark.parametrize("method", ["lineage", "ncm", "ranpac:features=20"])
@pytest.mark.parametrize(
    "x", [np.zeros((12, 4)), np.repeat(np.c_[np.arange(12) // 3], 50, axis=1), np.eye(12)]
)
def test_degenerate_rows_give_one_answer_a_row(method, x):
    stream = streams.from_arrays(x, np.repeat(list("abcd"), 3), np.repeat([0, 1, 1, 2], 3))
    learner = learners.make(method)
    with np.errstate(all="raise", under="ignore"):
        evaluate(learner, with_links(stream))
    assert (learner.predict(x).sum(axis=1) == 1).all()
