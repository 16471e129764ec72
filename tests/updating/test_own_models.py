"""A user's own pipeline, and the tables of a real shop."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestRegressor, StackingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

import unfading
from helpers import small_classes, small_values
from unfading import InputError, evaluate, learners, streams

SMALL = "ridge:features=100"


def sales(month, rows=120):
    rng = np.random.default_rng(month)
    price, shop = rng.uniform(1, 3, rows), rng.choice(["north", "south", f"new{month}"], rows)
    units = np.exp(5 - price + 3 * (shop == "north") + rng.normal(0, 0.1, rows))
    return pd.DataFrame({"shop": shop, "price": price, "units": units, "month": month})


def pipeline(last):
    columns = [
        ("shops", OneHotEncoder(handle_unknown="ignore"), ["shop"]),
        ("prices", StandardScaler(), ["price"]),
    ]
    return make_pipeline(ColumnTransformer(columns), last)


@pytest.mark.parametrize("inputs", ["pandas", "polars"])
def test_a_pipeline_predicts_as_in_a_plain_loop_through_run_and_learn(inputs):
    months, new = [sales(month) for month in range(3)], sales(9).assign(month=2)
    own = pipeline(RandomForestRegressor(5, random_state=0))
    everything = pd.concat(months)
    expected = own.fit(everything[["shop", "price"]], everything["units"]).predict(new)

    method = learners.Estimator(own, inputs=inputs)
    stream = streams.from_table(everything, target="units", task="month", test=new)
    evaluate(method, stream, save_predictions="p.csv")
    assert pd.read_csv("p.csv").query("stage == 2")["y_pred"].to_numpy() == approx(expected)
    unfading.learn("model", months, method, target="units", drop="month", test_share=0)
    assert unfading.predict("model", new, method)["prediction"].to_numpy() == approx(expected)


def test_a_pipeline_without_the_setting_is_told_of_it():
    with pytest.raises(InputError, match=r"the column 'shop' by name.*inputs=pandas"):
        unfading.learn("model", sales(0), pipeline(Ridge()), target="units")


def test_the_served_fit_is_the_one_that_was_scored():
    shuffled = KFold(3, shuffle=True)  # which would give another fit each time
    stack = StackingRegressor([("line", LinearRegression()), ("ridge", Ridge(50))], cv=shuffled)
    unfading.learn("model", sales(0), stack, target="units")
    answers = []
    for seed in range(2):
        np.random.seed(seed)
        answers.append(unfading.load_model("model", stack).predict(sales(0)).tolist())
    assert answers[0] == answers[1]


def test_a_stored_fit_may_hold_only_the_types_of_the_users_estimator():
    from unfading.learners.estimators.estimator_fits import UnstorableFit, dump_fit, load_fit

    fit = Ridge().fit([[0], [1]], [0, 1])
    assert load_fit(dump_fit([fit]), Ridge())[0].coef_ == fit.coef_
    fit.smuggled = np.testing.assert_equal
    with pytest.raises(UnstorableFit, match="assert_equal, which your estimator does not name"):
        load_fit(dump_fit([fit]), Ridge())


def test_class_weights_go_to_the_users_own_classes():
    rng = np.random.default_rng(0)
    y = (np.arange(600) % 10 == 0).astype(int)
    table = {"x": y + rng.normal(size=600), "y": y}
    weighted = LogisticRegression(class_weight={0: 1, 1: 20})
    unfading.learn("model", table, weighted, target="y", kind="classification")
    predicted = unfading.load_model("model", weighted).predict(table)
    assert (predicted[y == 1] == "1").mean() > 0.8


def test_an_estimator_that_works_in_place_spoils_no_stored_rows():
    in_place, usual = (
        evaluate(LinearRegression(copy_X=each), small_values()) for each in (False, True)
    )
    assert in_place.curve == approx(usual.curve)


def test_scores_for_pairs_of_classes_are_not_taken_for_class_scores():
    by_pair, usual = (
        evaluate(SVC(decision_function_shape=s), small_classes()) for s in ("ovo", "ovr")
    )
    assert by_pair.metrics["auc"] == usual.metrics["auc"]


@pytest.mark.parametrize("method", [SMALL, "boosting:trees=50"])
def test_a_log_target_equals_logarithms_by_hand(method):
    table = sales(0, 400).drop(columns="month")
    table["units"] *= np.exp(-2 * table["price"])
    unfading.learn("logged", table, f"{method},log_target=true", target="units")
    unfading.learn("by hand", table.assign(units=np.log(table["units"])), method, target="units")
    logged, by_hand = (unfading.load_model(each).predict(table) for each in ("logged", "by hand"))
    assert logged == approx(np.exp(by_hand), rel=1e-3)
    with pytest.raises(InputError, match="needs targets of 0 or more"):
        unfading.learn("logged", table.assign(units=-1.0), accept=True)
    with pytest.raises(InputError, match="% of these targets are 0"):
        unfading.learn(
            "zeros",
            table.assign(units=table["units"] * (table.index % 2)),
            f"{method},log_target=true",
            target="units",
        )


def test_the_default_method_takes_logarithms_only_where_they_do_better():
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=(2, 150))
    targets = {
        True: x[0] * x[1] ** 2 * rng.lognormal(0, 0.1, 150),
        False: x[0] + x[1] + rng.normal(0, 0.01, 150),
    }
    for is_logged, y in targets.items():
        inputs = np.log(x) if is_logged else x
        unfading.learn(str(is_logged), {"a": inputs[0], "b": inputs[1], "y": y}, target="y")
        assert (
            unfading.history(str(is_logged))["method_settings"].get("log_target", False)
            == is_logged
        )


def test_ridge_on_logarithms_forecasts_avocado_sales_a_quarter_ahead(data):
    settings = {"target": "Total Volume", "features": ["AveragePrice", "type", "region"]}
    stream = streams.from_table(data / "tables/avocado.csv.gz", task="Date:quarter", **settings)
    result = evaluate(learners.Ridge(log_target=True, features=600), stream, metrics="wape")
    assert result.metrics["next_wape"] <= 0.18
    assert "ridge:log_target=true" in streams.registry.default_methods(stream)


def test_a_growing_catalogue_is_learned_as_well_as_one_that_comes_at_once():
    rng, levels = np.random.default_rng(0), np.random.default_rng(1).normal(0, 10, 100)
    months = []
    for month in range(5):
        products = rng.integers(20 * (month + 1), size=500)
        months.append({"product": [f"p{each}" for each in products], "units": levels[products]})
    unfading.learn("model", months, "ridge:features=600", target="units")
    predicted = unfading.load_model("model").predict({"product": [f"p{i}" for i in range(100)]})
    assert unfading.metrics.r2(truth=levels, predictions=predicted) > 0.97


def test_a_column_that_was_constant_gets_its_scale_when_it_varies():
    discounts = [np.zeros(100), np.random.default_rng(0).uniform(0, 0.02, 100)]
    months = [{"discount": each, "y": 500 * each + np.arange(100) % 2 / 9} for each in discounts]
    unfading.learn("model", months, Ridge(), target="y", accept=True)
    assert unfading.load_model("model", Ridge()).predict({"discount": 0.02}) == approx(10, abs=0.3)


def test_a_correction_is_named_and_fresh_builds_the_model_again(cli):
    for name, table in {
        "wrong": sales(0).eval("units = units + 50"),
        "jan": sales(0),
        "feb": sales(1),
    }.items():
        table.to_csv(f"{name}.csv", index=False)
    settings = f"--target units --drop month --metric mae -m {SMALL}"
    assert cli("learn model wrong.csv feb.csv", settings).status == 0
    assert "--fresh" in cli("learn model jan.csv").err
    before = Path("model/model.safetensors").read_bytes()
    assert cli("learn model jan.csv feb.csv --fresh").status == 0
    assert cli("learn clean jan.csv feb.csv", settings).status == 0
    assert cli("predict model feb.csv").out == cli("predict clean feb.csv").out
    assert unfading.history("model")["metric"] == "mae"
    assert unfading.undo("model") and Path("model/model.safetensors").read_bytes() == before


@pytest.mark.parametrize("spelled", [[False, True], [0, 1], ["No", "yes"]])
def test_a_boolean_column_may_arrive_spelled_another_way(spelled):
    from sklearn.tree import DecisionTreeRegressor

    tree = learners.Estimator(DecisionTreeRegressor(), inputs="pandas")
    table = {"promo": [False, True] * 30, "y": [10.5, 100.5] * 30}
    unfading.learn("model", table, tree, target="y", kind="regression")
    model = unfading.load_model("model", tree)
    assert model.predict({"promo": spelled}).tolist() == [10.5, 100.5]
    with pytest.raises(InputError, match="true or false, but it holds 'maybe'"):
        model.predict({"promo": ["maybe"]})


def test_a_pipeline_that_picks_columns_by_position_is_not_given_encoded_ones():
    picking = make_pipeline(ColumnTransformer([("price", "passthrough", [1])]), Ridge())
    with pytest.raises(InputError, match="picks columns itself"):
        unfading.learn("model", sales(0), picking, target="units")


class Numbered(LogisticRegression):
    def fit(self, X, y):
        if np.unique(y).tolist() != [0, 1]:
            raise ValueError("Invalid classes inferred from unique values of `y`.")
        return super().fit(X, y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "method",
    [learners.Estimator(Numbered(), inputs="pandas"), MLPClassifier(8, learning_rate_init=0.1)],
)
def test_a_classifier_is_stored_and_goes_on(method):
    for seed in range(2):
        a = np.random.default_rng(seed).normal(size=300)
        unfading.learn("model", {"a": a, "y": np.where(a > 0, "churn", "stay")}, method, target="y")
    assert unfading.load_model("model", method).predict({"a": [1, -1]}).tolist() == [
        "churn",
        "stay",
    ]


def test_a_stored_fit_that_a_newer_library_cannot_use_is_fitted_again(monkeypatch):
    unfading.learn(
        "model",
        {"a": np.linspace(0, 1, 50), "y": np.linspace(0, 2, 50)},
        LinearRegression(),
        target="y",
    )
    fit, predict = LinearRegression.fit, LinearRegression.predict
    monkeypatch.setattr(
        LinearRegression,
        "fit",
        lambda self, *rows: vars(self).update(newer_=True) or fit(self, *rows),
    )
    monkeypatch.setattr(
        LinearRegression, "predict", lambda self, x: self.newer_ and predict(self, x)
    )
    with pytest.warns(UserWarning, match="fitted again"):
        assert unfading.load_model("model", LinearRegression()).predict({"a": 0.25}) == approx(0.5)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_naive_bayes_is_not_misled_by_classes_that_are_still_to_come():
    y = np.array([*"a", *"ab" * 100, *"c" * 100])
    x = np.random.default_rng(0).normal(size=(301, 3)) + 8 * (y[:, None] == np.array(list("abc")))
    result = evaluate(GaussianNB(), streams.from_arrays(x, y, np.repeat([0, 1, 2], [1, 200, 100])))
    assert result.matrix[1][1] == 1
