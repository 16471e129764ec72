"""A scikit-learn estimator scores here as in a loop of its own, or is refused by name."""

import inspect
import warnings

import numpy as np
import pytest
from pytest import approx
from sklearn.base import BaseEstimator, RegressorMixin, clone, is_classifier
from sklearn.linear_model import RANSACRegressor, SGDClassifier, SGDRegressor
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline
from sklearn.svm import SVR
from sklearn.utils import all_estimators

import unfading
from unfading import InputError, evaluate, learners, streams
from unfading.state.hashing import generator

pytestmark = pytest.mark.filterwarnings("ignore")
LABEL = np.repeat(np.arange(6), 30)
X = np.random.default_rng(0).integers(0, 3, (180, 6)) + 4.0 * np.eye(6)[LABEL]
TASK = LABEL // 2


def with_partial_fit():
    for name, kind in all_estimators(["classifier", "regressor", "cluster"]):
        inner = (
            SGDClassifier(random_state=0) if "Classifier" in name else SGDRegressor(random_state=0)
        )
        declared = inspect.signature(kind).parameters
        if hasattr(kind, "partial_fit"):
            with warnings.catch_warnings(action="ignore"):
                estimator = kind(inner) if "estimator" in declared else kind()
            yield estimator.set_params(**{"random_state": 0} if "random_state" in declared else {})


@pytest.mark.parametrize("targets", [1, 2])
@pytest.mark.parametrize(
    "estimator", list(with_partial_fit()), ids=lambda each: type(each).__name__
)
def test_every_estimator_with_partial_fit(estimator, targets):
    on_classes, name = is_classifier(estimator), type(estimator).__name__
    y = LABEL if on_classes else np.c_[LABEL, X[:, 0]][:, :targets]
    kind = "classification" if on_classes else "regression"
    stream = streams.from_arrays(X, y, TASK, test=(X[::3], y[::3], TASK[::3]), kind=kind)
    learner = learners.Estimator(estimator)
    try:
        evaluate(learner, stream)
    except InputError as error:
        assert name in str(error)
        assert name in ("MultiOutputClassifier", "MiniBatchKMeans", "Birch", "OneVsOneClassifier")
        return
    is_apart = name in ("SGDRegressor", "PassiveAggressiveRegressor")  # they take one target
    is_flat = not on_classes and targets == 1 and name != "MultiOutputRegressor"
    own = []
    for target in y.T if is_apart or is_flat else [y]:
        fitted, passes = clone(estimator), learner.settings.passes
        for step in range(3 * passes):
            rows = np.flatnonzero(step // passes == TASK)[
                generator(0, "passes", step).permutation(60)
            ]
            classes = {"classes": np.arange(6)} if on_classes else {}
            fitted.partial_fit(stream.x[rows], target[rows], **classes)
        own.append(fitted.predict(stream.x))
    expected = np.eye(6, dtype=bool)[own[0]] if on_classes else approx(np.column_stack(own))
    assert np.all(learner.predict(stream.x) == expected)


def test_naive_bayes_forgets_nothing_and_a_saved_one_names_a_class_too_many():
    result = evaluate(GaussianNB(), streams.from_arrays(X, LABEL.astype(str), TASK))
    assert result.metrics["acc"] == 1 and result.method_settings["passes"] == 1
    unfading.learn("model", {"a": X[:60, 0], "y": list("ab" * 30)}, GaussianNB(), target="y")
    with pytest.raises(InputError, match=r"GaussianNB .* update=refit"):
        unfading.learn("model", {"a": X[:60, 0], "y": list("c" * 60)}, GaussianNB())


class LikeLightGBM(RegressorMixin, BaseEstimator):
    fits = 0

    def __init__(self, **more):
        self.more = more

    def get_params(self, deep=True):
        return dict(self.more)

    def set_params(self, **more):
        self.more |= more
        return self

    def fit(self, x, y):
        type(self).fits += 1
        return self

    def predict(self, x):
        return np.full(len(x), self.more["verbose"])


def test_open_keywords_are_taken_and_a_loaded_model_is_not_fitted_again():
    table = {"a": np.arange(20), "y": np.arange(20)}
    method = learners.Estimator(LikeLightGBM(), verbose=-1)
    unfading.learn("model", table, method, target="y")
    before = LikeLightGBM.fits
    assert [unfading.predict("model", table, method)["prediction"][0] for _ in range(3)] == [-1] * 3
    assert LikeLightGBM.fits == before and method.given == {"verbose": -1}


def test_a_wrapper_of_one_target_and_an_estimator_without_a_mixin_still_run():
    class Plain(BaseEstimator):
        def fit(self, x, y):
            self.line = SVR(kernel="linear").fit(x, y)
            return self

        def predict(self, x):
            return self.line.predict(x)

    stream = streams.from_arrays(X, X[:, :2], np.arange(180) % 2)
    for estimator in (Plain(), RANSACRegressor(SVR(kernel="linear"), min_samples=50)):
        assert evaluate(estimator, stream).metrics["acc"] > 0.9


def test_a_model_goes_on_when_scikit_learn_adds_a_parameter():
    def later(**given):
        def init(self, alpha=0.0001, added=0):
            SGDRegressor.__init__(self, alpha=alpha)
            self.added = added

        return type("SGDRegressor", (SGDRegressor,), {"__init__": init})(**given)

    first, second = ({"x": (x := np.linspace(i, i + 1, 50)), "y": np.sin(x)} for i in (0, 1))
    unfading.learn("model", first, SGDRegressor(), target="y")
    for changed, named in ((later(alpha=0.5), "alpha=0.0001"), (later(added=1), "added=null")):
        with pytest.raises(InputError, match=f"made with {named}, which"):
            unfading.learn("model", second, changed)
    assert unfading.load_model("model", method=later()).predict({"x": [0.5]}) == approx(
        unfading.load_model("model", method=SGDRegressor()).predict({"x": [0.5]})
    )


@pytest.mark.parametrize("in_a_pipeline", [False, True])
def test_a_model_goes_on_when_scikit_learn_changes_a_default(in_a_pipeline):
    def release(default, **given):
        def init(self, alpha=default):
            SGDRegressor.__init__(self, alpha=alpha)

        estimator = type("SGDRegressor", (SGDRegressor,), {"__init__": init})(**given)
        return Pipeline([("last", estimator)]) if in_a_pipeline else estimator

    first, second = ({"x": (x := np.linspace(i, i + 1, 50)), "y": np.sin(x)} for i in (0, 1))
    unfading.learn("left", first, release(0.1), target="y")
    unfading.learn("chosen", first, release(0.1, alpha=0.3), target="y")
    with pytest.warns(UserWarning, match=r"the default \w*alpha=0.1\..* now \w*alpha=0.2"):
        unfading.learn("left", second, release(0.2))
    with pytest.raises(InputError, match=r"alpha=0.3, which cannot change"):
        unfading.learn("chosen", second, release(0.2))
