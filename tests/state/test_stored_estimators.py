"""A stored estimator opens only with one that is built of the same classes."""

import numpy as np
import pytest
from sklearn.ensemble import BaggingRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import unfading
from helpers import small_values
from unfading import InputError
from unfading.learners import Estimator
from unfading.store.learners import learner_content, restored_learner


def pipeline(scaler=StandardScaler, last=DecisionTreeRegressor):
    return Pipeline([("scale", scaler()), ("model", BaggingRegressor(last(), n_estimators=2))])


@pytest.fixture
def stored():
    unfading.evaluate(learner := Estimator(pipeline()), small_values(tasks=2))
    return learner_content(learner)


@pytest.mark.parametrize(
    ("other", "named"),
    [
        (pipeline(scaler=MinMaxScaler), "StandardScaler"),
        (pipeline(last=LinearRegression), "DecisionTreeRegressor"),
        (Pipeline([*pipeline().steps[:1], ("ridge", Ridge())]), "BaggingRegressor"),
    ],
)
def test_another_step_or_nested_estimator_is_refused(stored, other, named):
    with pytest.raises(InputError, match=f"{named}.* cannot change"):
        restored_learner(stored, other, "cpu")


def test_a_library_may_move_a_class_and_add_or_drop_a_parameter(stored):
    parameters = stored["settings"]["parameters"]
    parameters["scale"] = parameters["steps"][0][1] = "sklearn.elsewhere::StandardScaler#0"
    parameters["scale__dropped"] = 1
    del parameters["scale__copy"]
    learner = restored_learner(stored, pipeline(), "cpu")
    assert np.isfinite(learner.predict(small_values().x)).all()
