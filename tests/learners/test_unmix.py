from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from scipy.linalg import eigvalsh
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import unfading
from helpers import with_links
from unfading import InputError, Lesson, Spec, evaluate, learners, streams
from unfading.learners.closed_form.unmix.budget import merged_pools
from unfading.learners.closed_form.unmix.calibration import FADING
from unfading.learners.closed_form.unmix.discriminant import untaught_share
from unfading.learners.closed_form.unmix.moments import Covariance, Moments
from unfading.learners.closed_form.unmix.packing import PackedMoments

CORNERS = 3 * np.eye(12)


def taught(plan, hierarchy, rows=160, spread=0.3):
    """`plan` lists (task, label, centre). No two entries share a row."""
    rng = np.random.default_rng(0)
    x = np.vstack([centre + rng.normal(0, spread, (rows, 12)) for *_, centre in plan])
    y, task = (np.repeat([each[i] for each in plan], rows) for i in (1, 0))
    stream, learner = streams.from_arrays(x, y, task, hierarchy=hierarchy), learners.Unmix()
    result, names = evaluate(learner, stream), np.array(stream.labels.classes)
    return result, lambda x: ["|".join(sorted(names[row])) for row in learner.predict(x)]


def moments_of(*batches, groups=16):
    moments = Moments(batches[0][0].shape[1])
    for x, kinds in batches:
        places = moments.deal(x, np.broadcast_to(kinds, len(x)), groups)
        moments.add(x.astype(np.float32), places)
    return moments


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    "settings", [{}, {"depth": 3}, {"depth": 4, "children": 2}, {"dim": 200, "noise": 2}]
)
def test_it_finds_the_hierarchy_at_any_depth(settings, seed):
    result = evaluate(learners.Unmix(), streams.load("iirc-toy", seed, **settings))
    found = result.diagnostics["hierarchy"]
    assert found["found_links"] > 0.95 * found["true_links"] > 11
    assert found["wrong"].keys() <= found["missed"].keys()  # no class without a parent got one
    assert min(result.curve) > 0.9 and result.cost["stored_rows"] == 0


def test_two_classes_first_then_a_child_a_stranger_and_a_class_that_comes_back():
    plan = [(0, "bear", CORNERS[0]), (0, "bear", CORNERS[1]), (0, "bus", CORNERS[2])]
    plan += [(1, "polar", CORNERS[0]), (1, "lamp", CORNERS[3]), (2, "bus", CORNERS[4])]
    result, predict = taught(plan, {"bear": ["polar"], "bus": [], "lamp": []})
    assert result.diagnostics["hierarchy"]["parents"] == {"polar": "bear"}
    assert predict(CORNERS[:5]) == ["bear|polar", "bear", "bus", "lamp", "bus"]


@pytest.mark.parametrize(("name", "corner", "links"), [("polar", 0, 1), ("lamp", 3, 0)])
def test_one_class_first_then_a_child_or_a_stranger(name, corner, links):
    plan = [(0, "bear", CORNERS[0]), (0, "bear", CORNERS[1]), (1, name, CORNERS[corner])]
    result, _ = taught(plan, {"bear": ["polar"], "lamp": []})
    assert len(result.diagnostics["hierarchy"]["parents"]) == links


def test_a_look_alike_of_a_narrow_class_is_not_its_child():
    """Their means alone say child: the castle is a house, and more."""
    plan = [(0, f"c{i}", CORNERS[i]) for i in range(2, 8)]
    plan += [(0, "house", CORNERS[0]), (1, "castle", CORNERS[0] + CORNERS[1])]
    result, _ = taught(plan, {"none": ["c2"]} | {name: [] for _, name, _ in plan[1:]})
    assert result.diagnostics["hierarchy"]["parents"] == {}


def test_later_children_undo_a_wrong_link():
    ant, bee = CORNERS[0] + CORNERS[1] / 2, CORNERS[0] + CORNERS[2] / 2
    spider = ant + CORNERS[3] / 4
    plan = [(0, f"c{i}", CORNERS[i]) for i in range(4, 8)]
    plan += [(0, "insect", ant), (0, "insect", bee), (1, "spider", spider)]
    plan += [(2, "ant", ant), (2, "bee", bee)]
    tree = {name: [] for _, name, _ in plan[:7]} | {"insect": ["ant", "bee"]}
    before, after = (
        taught(part, tree, spread=0.6)[0].diagnostics["hierarchy"] for part in (plan[:7], plan)
    )
    assert before["parents"] == {"spider": "insect"}
    assert after["parents"] == {"ant": "insect", "bee": "insect"}


@pytest.mark.parametrize(("children", "share"), [(2, 0.6), (4, 0.2), (5, 0)])
def test_the_untaught_share_of_a_family_of_five_by_hand(children, share):
    means = np.vstack([np.eye(5), np.full(5, 0.2)]) + 7
    assert untaught_share(means @ means.T, 5, np.arange(children)) == approx(share, abs=1e-9)


def test_the_moments_lose_nothing_when_a_class_comes_back():
    rng = np.random.default_rng(0)
    batches = [(rng.normal(shift, 1, (rows, 5)), 0) for shift, rows in ((0, 3), (2, 40), (5, 300))]
    kept, x = moments_of(*batches), np.vstack([x for x, _ in batches])
    kept = PackedMoments.whole(kept).unpacked()
    whole = kept.scatter + np.tril(kept.means.T * kept.counts @ kept.means)
    np.testing.assert_allclose(np.tril(whole), np.tril(x.T @ x), rtol=1e-5)
    assert kept.counts.sum() == 343 and len(kept.counts) == 16


def test_sampling_and_shared_rows_are_not_taken_for_likeness():
    """All four means are truly 0. The first two classes have half their rows in common."""
    x = np.random.default_rng(0).normal(size=(1400, 300))
    parts = x[:400], x[200:600], x[600:1000], x[1000:]
    moments = moments_of(*zip(parts, range(4), strict=True))
    geometry = moments.whiten(Covariance(moments, 600))[1]

    def gaps(gram):
        return [gram[a, a] + gram[b, b] - 2 * gram[a, b] for a, b in ((0, 1), (2, 3))]

    assert gaps(geometry.gram) == approx([0.85, 1.7], rel=0.25)
    assert gaps(geometry.signal) == approx([0, 0], abs=0.35)


def test_with_few_classes_and_many_rows_it_is_plain_discriminant_analysis():
    rng = np.random.default_rng(0)
    y = (rng.random(6000) < 0.2).astype(int)
    x = (rng.normal(size=(6000, 4)) + y[:, None] * [1, 0.5, 0, 0]) @ rng.normal(size=(4, 4))
    learner, labels = learners.Unmix(features=0, ridge=1e-3), np.eye(2, dtype=bool)[y]
    learner.start(Spec((4,), "class", 0), 0)
    for rows, new in ((slice(3000), range(2)), (slice(3000, None), range(2, 2))):
        learner.learn(Lesson(x[rows], labels[rows], x[:0], labels[:0], new))
    theirs = LinearDiscriminantAnalysis().fit(x, y).predict(x)
    assert (learner.predict(x).argmax(axis=1) == theirs).mean() > 0.99 and theirs.mean() > 0.05


def test_the_units_of_the_inputs_do_not_matter():
    stream = streams.load("iirc-toy")
    rescaled = replace(stream, x=(stream.x * 10.0 ** np.linspace(-3, 3, 32)).astype(np.float32))
    assert evaluate(learners.Unmix(), rescaled).curve == approx(
        evaluate(learners.Unmix(), stream).curve, abs=0.01
    )


def test_rows_with_several_labels_are_predicted_as_they_were_taught():
    sets = [{"a", "b"}, {"a"}, {"b", "c"}, set()]
    x = np.repeat(CORNERS[:4], 50, axis=0) + np.random.default_rng(0).normal(0, 0.3, (200, 12))
    stream = streams.from_arrays(x, [s for s in sets for _ in range(50)], np.arange(200) // 100)
    evaluate(learner := learners.Unmix(), stream)
    assert [set(np.array(list("abc"))[row]) for row in learner.predict(CORNERS[:4])] == sets


@pytest.mark.parametrize(
    "settings", [{"features": 100}, {"features": 0, "ridge": 1e-9}, {"megabytes": 0.08}]
)
@pytest.mark.parametrize("rows", [3, 40])
@pytest.mark.parametrize("pattern", [np.zeros((4, 4)), np.arange(4.0)[:, None] * np.ones(300)])
def test_too_few_rows_and_singular_covariances_give_sound_answers(pattern, rows, settings):
    classes = np.repeat(np.arange(4), rows)
    stream = streams.from_arrays(pattern[classes], classes.astype(str), (classes + 1) // 2)
    learner = learners.Unmix(**settings)
    with np.errstate(all="raise", under="ignore"):
        result = evaluate(learner, with_links(stream))
    assert np.isfinite(learner.weights).all() and np.isfinite(learner.biases).all()
    assert learner.predict(pattern).any(axis=1).all()
    assert result.metrics["acc"] == 1 or not pattern.any()


def test_a_state_too_large_for_memory_is_refused_before_any_work():
    with pytest.raises(InputError, match=r"unmix on 3,000,000 features needs about .* GB"):
        learners.Unmix().start(Spec((3_000_000,), "labels", 0), 0)


@pytest.mark.parametrize("megabytes", [0.03, 0.1, 5])
def test_the_saved_state_is_within_the_budget_after_every_task(megabytes):
    stream, sizes = streams.load("iirc-toy", superclasses=6, children=4, train_rows=100), []
    learner = learners.Unmix(megabytes=megabytes)

    def measure(event):
        sizes.append(unfading.save_learner(learner, "saved").stat().st_size)

    result = evaluate(learner, stream, callback=measure)
    assert len(sizes) == len(stream) and max(sizes) <= 1e6 * megabytes
    assert megabytes == 5 or min(sizes) > 0.6e6 * megabytes
    assert result.cost["stored_rows"] == 0 and result.metrics["acc"] > 0.7
    rows = stream.x[:200]
    assert (unfading.load_learner("saved").predict(rows) == learner.predict(rows)).all()


def test_a_budget_that_cannot_hold_the_classes_says_what_would():
    with pytest.raises(InputError, match=r"at least megabytes=0\.01\d for 544 features"):
        evaluate(learners.Unmix(megabytes=0.001), streams.load("iirc-toy"))


def test_merged_features_have_the_moments_of_the_summed_rows():
    x = np.random.default_rng(0).normal(size=(40, 7)).astype(np.float32)
    into = merged_pools(np.array([0, 0, 0, 1, 2, 2, 3, 4, 5, 6, 6]), 3)
    assert sorted(np.bincount(into, [3, 1, 2, 1, 1, 1, 2])) == [3, 4, 4]
    merged, sums = moments_of((x, np.arange(40) % 4)), x @ np.eye(3)[into]
    merged.merge_features(into)
    direct = moments_of((sums, np.arange(40) % 4))
    assert merged.scatter == approx(direct.scatter, abs=1e-4)
    assert merged.means == approx(direct.means, abs=1e-5)


def test_at_full_size_only_one_triangle_is_kept():
    evaluate(learner := learners.Unmix(features=968), streams.load("iirc-toy"))
    assert learner.moments.parts["triangle"].shape == (1000 * 1001 // 2,)


def correlated(rows, rng):
    """200 features, whose eigenvalues run from about 100 to 0.01."""
    return rng.normal(size=(rows, 5)) @ rng.normal(size=(5, 200)) + rng.normal(0, 0.2, (rows, 200))


def whole_of(moments):
    return moments.scatter.astype(float) + np.tril(moments.scatter, -1).T


@pytest.mark.parametrize(("fine_columns", "error"), [(6, 0.1), (200, 0.002)])
def test_a_factor_in_bytes_keeps_even_the_small_eigenvalues(fine_columns, error):
    exact = moments_of((correlated(2000, np.random.default_rng(0)), 0), groups=8)
    kept = PackedMoments.rounded(exact, fine_columns).unpacked()
    assert eigvalsh(whole_of(kept), whole_of(exact)) == approx(1, abs=error)


def test_rounded_groups_keep_their_sets_mean_and_do_not_drift():
    rng = np.random.default_rng(0)
    sets = np.repeat(range(4), [1, 17, 40, 500])
    exact = moments_of((correlated(len(sets), rng) + sets[:, None], sets), groups=8)
    kept = once = PackedMoments.rounded(exact, 6).unpacked()
    assert np.bincount(once.sets).tolist() == [1, 2, 4, 8]
    offsets = exact.means - exact.set_means()[exact.sets]
    assert np.linalg.norm(once.means - exact.means) < 0.15 * np.linalg.norm(offsets)
    for _ in range(30):
        kept = PackedMoments.rounded(kept, 6).unpacked()
    assert kept.set_means() == approx(exact.set_means(), abs=1e-3)
    assert np.linalg.norm(kept.means - once.means) < 0.02 * np.linalg.norm(offsets)


def test_a_row_left_out_by_formula_scores_as_one_that_was_never_added():
    x, sets = np.random.default_rng(0).normal(size=(60, 40)), np.arange(60) % 3
    moments = moments_of((x, sets), groups=1)
    covariance, centre = Covariance(moments, 5), moments.centre()
    as_new, own_part = moments.left_out(x[:1].astype(np.float32), np.array([0]), covariance)
    found = (as_new[0] - centre) @ moments.whiten(covariance)[0].T - [own_part[0], 0, 0]

    means = np.array([x[1:][sets[1:] == each].mean(axis=0) for each in range(3)])
    residuals = x[1:] - means[sets[1:]]
    without = (residuals.T @ residuals + 5 * np.diag(x.var(axis=0))) / (57 + 5)
    assert found == approx((means - centre) @ np.linalg.solve(without, x[0] - centre), abs=1e-3)


@pytest.mark.parametrize("megabytes", [None, 0.06])
@pytest.mark.parametrize(("distance", "rows"), [(0.25, 40), (0.25, 200), (0.6, 40)])
def test_it_is_as_sure_as_it_is_right(distance, rows, megabytes):
    """The rows have heavy tails, and the features outnumber a task's rows or nearly so."""
    rng = np.random.default_rng(0)
    centres = distance * rng.normal(size=(20, 60))

    def drawn(rows):
        y = np.repeat(np.arange(20), rows)
        return centres[y] + rng.standard_t(4, (len(y), 60)), y.astype(str), y // 5

    learner, new = learners.Unmix(features=200, megabytes=megabytes), drawn(150)
    evaluate(learner, stream := streams.from_arrays(*drawn(rows), test=new))
    found = learner.predict_proba(new[0].astype(np.float32))
    is_right = np.array(stream.labels.classes)[found.argmax(axis=1)] == new[1]
    assert found.max(axis=1).mean() == approx(is_right.mean(), abs=0.05)


def test_classes_of_one_row_leave_nothing_to_calibrate_on():
    rows, names = np.eye(3, dtype=np.float32), list("abc")
    stream = streams.from_arrays(rows, names, [0, 0, 1], test=(rows, names, [0, 0, 1]))
    evaluate(learner := learners.Unmix(features=8, megabytes=0.1), stream)
    assert learner.predict_proba(rows).argmax(axis=1).tolist() == [0, 1, 2]
    assert not learner.excess_confidence.any()


def families(rows, level, leaves=range(16), seed=0):
    """Four families of four, in 60 noisy inputs. `level` says whether rows get the leaf's name."""
    steps = np.random.default_rng(0).normal(size=(20, 60))
    leaves = np.repeat(leaves, rows)
    x = steps[leaves] + steps[16 + leaves // 4]
    x += np.random.default_rng(seed + rows).normal(0, 1.3, x.shape)
    names = [f"leaf{n}" if level == "leaf" else f"family{n // 4}" for n in leaves]
    return {f"x{i}": column for i, column in enumerate(x.T)} | {"y": names}


TREE = {f"family{i}": [f"leaf{4 * i + j}" for j in range(4)] for i in range(4)}


def finest(rows):
    return np.array([each.split("|")[-1] for each in unfading.load_model("model").predict(rows)])


@pytest.mark.parametrize("method", ["unmix", "unmix:megabytes=0.2"])
def test_children_of_five_rows_win_and_the_untaught_keep_their_parent(method):
    unfading.learn("model", families(80, "family"), method, target="y", hierarchy=TREE)
    unfading.learn("model", families(5, "leaf", range(6)), test_share=0)
    taught, untaught = families(30, "leaf", range(6), 1), families(30, "family", range(6, 16), 1)
    assert (finest(taught) == taught["y"]).mean() > 0.9
    assert (finest(untaught) == untaught["y"]).mean() > 0.9


def test_a_small_child_is_not_lost_among_large_siblings():
    unfading.learn("model", families(80, "family"), target="y", hierarchy=TREE, test_share=0)
    unfading.learn("model", families(100, "leaf", range(1, 16)))
    unfading.learn("model", families(4, "leaf", [0]))
    for leaves in ([0], [1, 2, 3]):
        rows = families(50, "leaf", leaves, seed=1)
        assert (finest(rows) == rows["y"]).mean() > 0.9


def test_rows_with_a_parents_label_say_nothing_about_the_temperature():
    unfading.learn("model", families(30, "family"), target="y", hierarchy=TREE, test_share=0)
    unfading.learn("model", families(50, "leaf"), test_share=0)
    before = unfading.load_model("model")._saved.learner.excess_confidence
    unfading.learn("model", families(10, "family"), test_share=0)
    after = unfading.load_model("model")._saved.learner.excess_confidence
    assert before.any() and after == approx(before * (80 / 90) ** FADING)


@pytest.mark.parametrize("method", ["unmix", "replay:epochs=3"])
def test_a_parents_probability_covers_its_childrens_even_if_it_had_no_rows(method):
    unfading.learn("model", families(30, "family", range(8)), method, target="y", hierarchy=TREE)
    unfading.learn("model", families(5, "leaf", [0, 1, 2, 8, 9]), test_share=0)
    found = unfading.predict("model", families(5, "leaf"), probabilities=True)

    def total(*names):
        return sum(found[f"probability_{name}"].to_numpy() for name in names)

    assert (total("family0") >= total("leaf0", "leaf1", "leaf2") - 1e-9).all()
    assert total("family2") == approx(total("leaf8", "leaf9"))
    assert total("family0", "family1", "family2") == approx(1)


def test_a_benchmark_never_gives_its_hierarchy():
    stream = streams.load("iirc-toy")
    assert all(stream.lesson(task).hierarchy is None for task in range(len(stream)))
