"""Ordinary inputs that were once misread in silence, each with its right value."""

import datetime
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pytest import approx
from scipy import sparse

import unfading
from helpers import write_images
from unfading import InputError, evaluate, learners, metrics, score_predictions, streams
from unfading.data.inputs import ImageFiles
from unfading.data.text import file_name

RNG = np.random.default_rng(0)
COLOURS = {"oak": (200, 0, 0), "elm": (0, 0, 200)}
SPELLINGS = [
    lambda names: "|".join(map(str, names)),
    json.dumps,
    str,
    lambda names: str(tuple(names)),
    lambda names: str(set(names)),
    lambda names: np.array2string(np.array(names), max_line_width=20),
    lambda names: str(list(np.array(names))),
    lambda names: json.dumps([*names, ""]),
]


def warned(thing, *words):
    warnings = thing["warnings"] if isinstance(thing, dict) else thing.warnings
    return any(all(word in warning for word in words) for warning in warnings)


def table(path, offset=0):
    Path(path).parent.mkdir(exist_ok=True)
    pl.DataFrame({"a": RNG.normal(size=20), "y": offset + RNG.normal(size=20)}).write_csv(path)


def sets_of(names):
    return st.lists(
        st.lists(st.sampled_from(names), min_size=1, unique=True), min_size=4, max_size=4
    )


@settings(max_examples=40)
@given(
    sides=st.sampled_from([["oak", "sea lion", "it's", "a,b"], [2, 30, 400]]).flatmap(
        lambda names: st.tuples(sets_of(names), sets_of(names))
    ),
    spell=st.sampled_from(SPELLINGS),
)
def test_every_spelling_of_label_sets_scores_alike_everywhere(sides, spell):
    right = np.mean([len({*a} & {*b}) / len({*a, *b}) for a, b in zip(*sides, strict=True)])
    gold, pred = ([spell(names) for names in side] for side in sides)
    pl.DataFrame({"gold": gold, "pred": pred}).write_csv("p.csv")
    assert metrics.js(truth=gold, predictions=pred) == approx(right)
    assert metrics.js(truth=sides[0], predictions=pred) == approx(right)
    assert score_predictions("p.csv")["metrics"]["js"] == approx(right)
    rows = {"x": [0.5, 1, 2, 4] * 2, "y": gold * 2, "t": [0] * 8}
    for stream in (
        streams.from_arrays(*rows.values()),
        streams.from_table(rows, target="y", task="t", kind="classification"),
    ):
        known = set(stream.labels.classes)
        read = [set(np.array(stream.labels.classes)[row]) for row in stream.truth(range(4), 0)]
        assert read == [{*map(str, names)} & known for names in sides[0]] and known


def test_frames_padding_sparse_matrices_and_ragged_logs():
    hot = pd.DataFrame({"oak": [1, 0], "elm": [0, 1]})
    assert metrics.js(truth=hot, predictions=hot[["elm", "oak"]]) == 1
    assert metrics.r2(truth=hot, predictions=hot[["elm", "oak"]]) == 1
    assert metrics.js(truth=[["a", "b"], ["c", ""]], predictions=[["a", "b"], ["d", ""]]) == 0.5
    assert metrics.js(truth=sparse.eye(2), predictions=sparse.csr_array([[1, 1], [0, 1]])) == 0.75
    assert metrics.summarize([[0.9], [0.5, 0.8]])["forgetting"] == approx(0.4)
    assert metrics.js(truth=["(none)", "[0-10)"], predictions=["(none)", "[0-10)"]) == 1


@pytest.mark.parametrize("pred", [[0.1, 0.9], ["0.1", "0.9"], ["[a, b]", "c"], ["{'a': 1}", "c"]])
def test_what_is_no_sure_set_of_labels_is_refused(pred):
    with pytest.raises(InputError):
        metrics.js(truth=[0, 1], predictions=pred)
    with pytest.raises(InputError):
        score_predictions({"gold": [0, 1], "pred": pred})


def test_codes_that_look_like_numbers_stay_apart_in_any_batch():
    codes = ["250", "250.0", "250.00", "V10"] * 20
    rows = {"code": codes, "t": [0] * 80, "y": [0, 10, 20, 30] * 20}
    assert (
        len(streams.from_table(rows, target="code", task="t", kind="classification").labels.classes)
        == 4
    )
    assert score_predictions({"gold": codes, "pred": codes[::-1]})["metrics"]["js"] == 0
    assert score_predictions({"gold": ["3", "4"], "pred": ["3.0", ""]})["metrics"]["js"] == 0.5
    unfading.learn("m", rows, "ridge:features=60", target="y", categories="code")
    assert unfading.predict("m", {"code": ["250.0"], "t": [0]})["prediction"][0] == approx(
        10, abs=0.1
    )


def test_whole_numbers_that_may_be_classes():
    y = np.tile([4, 0, 8, 2, 6, 5, 1, 9, 3, 7], 12)
    stream = streams.from_arrays(RNG.normal(size=120), y, y // 2)
    assert warned(stream, "kind=") and [task.name for task in stream] == list("01234")
    assert len(streams.from_arrays(RNG.normal(size=120), y * 99 - 3, classes_per_task=5)) == 2


@settings(max_examples=30)
@given(
    extra=st.sampled_from(
        [["410.520.630.101"], ["1,5", "2,25"], ["25/03/2024"], ["a", "b", "c", "d", "Total"], [""]]
    ),
    separator=st.sampled_from(",\t"),
    first=st.booleans(),
)
def test_an_unused_column_changes_nothing(extra, separator, first):
    rows = {"y_true": [f"{i}.125" for i in range(1, 6)], "y_pred": range(1, 6), "t": [0] * 5}
    unused = {"note": (extra * 5)[:5]}
    pl.DataFrame(unused | rows if first else rows | unused).write_csv("p.csv", separator=separator)
    assert score_predictions("p.csv")["metrics"]["r2"] == approx(0.9921875)
    chosen = {"target": "y_true", "task": "t", "features": "y_pred"}
    assert (
        streams.load("p.csv", **chosen).fingerprint
        == streams.from_table(rows, **chosen).fingerprint
    )


def test_what_another_column_settles_is_said():
    Path("p.csv").write_text("y_true;y_pred\n1.125;1100,5\n2.125;2100,5\n")
    scores = score_predictions("p.csv")
    assert scores["metrics"]["r2"] > 0.99 and warned(scores, "1.125", "--decimal comma")


def test_a_workbooks_numbers_are_numbers_and_its_text_is_read_by_the_flag(cli):
    with xlsxwriter.Workbook("p.xlsx") as book:
        sheet = book.add_worksheet()
        for i, row in enumerate(
            [("y_true", "y_pred"), (1.125, 1), (2.375, 2), ("3,625", 4), (4.875, 5)]
        ):
            sheet.write_row(i, 0, row)
    assert score_predictions("p.xlsx", decimal="comma")["metrics"]["r2"] == approx(0.96)
    with xlsxwriter.Workbook("far.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "y"), sheet.write("XFD1048576", "stray")
    assert cli("score far.xlsx").is_refusal("XFD1048576")


def test_training_and_test_files_pair_by_name():
    table("d/train_north.csv"), table("d/train_south.csv", 20), table("d/notes.csv")
    table("d/north_test.csv"), table("d/a_test_south.csv", 20)
    with pytest.raises(InputError, match=r"train_south\.csv, a_test_south\.csv"):
        streams.load("d", target="y")
    (
        Path("d/a_test_south.csv").rename("d/South-test.csv"),
        Path("d/north_test.csv").rename("d/test_north.csv"),
    )
    stream = streams.load("d", target="y")
    assert [round(stream.y[task.test].mean() / 20) for task in stream] == [0, 1]
    assert warned(stream, "notes.csv")


@pytest.mark.parametrize(
    "names",
    [
        ["Nov-24", "Dec-24", "Jan-25"],
        ["12-2024", "01-2025"],
        ["jan_15", "feb_01", "mar_10"],
        ["store1_2024", "store2_2023"],
    ],
)
def test_monthly_files_run_by_the_calendar(names):
    for name in names:
        table(f"d/{name}.csv")
    stream = streams.load("d", target="y")
    assert [task.name for task in stream] == names and warned(stream, "order")


@pytest.mark.parametrize(
    ("spelling", "dates"), [("%y-%m-%d", "year-first"), ("%b-%y", None), ("%Y%m", None)]
)
def test_dates_with_short_years_or_no_day(spelling, dates):
    days = [datetime.date(2024, 1, 1) + datetime.timedelta(i) for i in range(90)]
    rows = {
        "date": [day.strftime(spelling) for day in days],
        "a": range(90),
        "y": RNG.normal(size=90),
    }
    stream = streams.from_table(rows, target="y", task="date:month", dates=dates)
    assert [task.name for task in stream] == ["2024-01", "2024-02", "2024-03"]
    if dates:
        with pytest.raises(InputError, match="--dates year-first"):
            streams.from_table(rows, target="y", task="date:month")


def test_predict_keeps_a_row_named_total():
    rows = {"brand": ["Acme", "Total"] * 30, "y": RNG.normal(size=60)}
    unfading.learn("m", rows, "ridge:features=50", target="y")
    Path("new.csv").write_text("brand,a\nAcme,1\nAcme,2\nTotal,3\n")
    assert len(unfading.predict("m", "new.csv")) == 3


def test_names_in_any_script_get_files_of_their_own():
    names = ["продажи", "закупки", "😀", "😺", "कि", "की", "a" * 70 + "1", "a" * 70 + "2"]
    assert len({file_name(name) for name in names}) == 8 and file_name("a_b c") == "a-b-c"


def test_later_categories_get_a_slot_each_until_those_run_out():
    def rows(later):
        names = ["January", "February"] * 20 + later * 10
        return {
            "t": [0] * 40 + [1] * (len(names) - 40),
            "month": names,
            "y": RNG.normal(size=len(names)),
        }

    stream = streams.from_table(rows(["May", "August"]), target="y", task="t")
    assert stream.x[40:42].nonzero()[1].tolist() in ([2, 3], [3, 2]) and not stream.warnings
    many = streams.from_table(rows([f"m{i}" for i in range(40)]), target="y", task="t")
    assert len(np.unique(many.x, axis=0)) == 42 and (many.x.sum(axis=1) == 1).all()


def test_a_large_offset_keeps_its_digits():
    x = RNG.normal(size=300)
    stream = streams.from_arrays(1.7e9 + 10 * x, x, np.arange(300) // 100)
    assert evaluate(learners.Ridge(features=100), stream).metrics["acc"] > 0.99
    assert streams.from_arrays(x, x, np.arange(300) // 100).x.dtype == np.float32


def test_transparent_and_deep_images_show_their_picture():
    drawing = np.zeros((2, 3, 4), np.uint8)
    drawing[0, :2] = [[0, 0, 0, 255], [255, 255, 255, 255]]
    Image.fromarray(drawing).save("drawing.png")
    deep = Image.fromarray(np.array([[0, 2**15, 2**16 - 1]], np.uint16))
    exif = Image.Exif()
    exif[0x0112] = 6
    deep.save("deep.pgm"), deep.save("turned.png", exif=exif), deep.convert("F").save("real.tif")
    files = ImageFiles.of(["drawing.png", "deep.pgm", "turned.png", "real.tif"])
    grey = [np.asarray(files.open(row))[..., 0].tolist() for row in range(3)]
    assert grey == [[[0, 255, 128], [128] * 3], [[0, 128, 255]], [[0], [128], [255]]]
    with pytest.raises(InputError, match="32-bit"):
        files.open(3)


@pytest.mark.parametrize(
    "names", [("Training", "Testing"), ("train", "testing"), ("training_set", "test_set")]
)
def test_split_folders_are_splits_and_no_file_is_skipped_in_silence(names, tmp_path):
    for seed, name in enumerate((*names, "extra")):
        write_images(tmp_path / "d" / name, COLOURS, count=3, seed=seed)
    Image.new("RGB", (9, 9)).save(buffer := io.BytesIO(), "JPEG")
    Path("d", names[1], "oak/a.jfif").write_bytes(buffer.getvalue())
    Path("d", names[0], "oak/b.heic").touch()
    stream = streams.load("d")
    assert sorted(stream.labels.classes) == ["elm", "oak"] and len(stream[0].test) == 7
    assert warned(stream, "oak/*.heic (1)", "extra/elm/*.png (3)")


def test_test_rows_that_were_trained_on_are_counted(tmp_path):
    rows = pl.DataFrame(
        {"t": np.arange(200) // 100, "a": RNG.normal(size=200), "y": RNG.normal(size=200)}
    )
    leaky = pl.concat([rows[::10], rows[::20].with_columns(pl.col("a") + 1)])
    assert warned(streams.from_table(rows, test=leaky, target="y", task="t"), "20 of the 30 test")
    assert not streams.from_table(rows, target="y", task="t").warnings
    x, y, task = (rows[name].to_numpy() for name in "ayt")
    assert warned(streams.from_arrays(x, y, task, test=(x, y, task)), "200 of the 200")
    for name, count in (("train", 5), ("test", 2)):
        write_images(tmp_path / "d" / name, COLOURS, count)
    assert warned(streams.load("d"), "2 of the 4 test")


def test_a_setting_that_the_data_overrules_is_named():
    x = RNG.normal(size=40)
    stream = streams.from_arrays(x, x, x > 0, test=(x + 1, x, x > 0), holdout="last")
    assert warned(stream, "no effect", "holdout")
    with pytest.raises(InputError, match=r"\(x, y, task\)"):
        streams.from_arrays(x, x, x > 0, test=(x, x))


@pytest.mark.parametrize(
    ("truth", "predictions", "score"),
    [
        (np.array([1, 0, 1]), np.array([True, False, False]), 2 / 3),
        (["1", "0"], ["true", "FALSE"], 1),
        ([1.5, 2.0], [1.5, 2], 1),
        ([b"cat"], [b"act"], 0),
        (["(Don't know)", "(blank, unknown)"], ["(Don't know)", "blank"], 0.5),
        ([{1, 2}] * 3, ["array([1, 2], dtype=int32)", "tensor([1, 2])", "frozenset({1})"], 2.5 / 3),
        (["a", "b"], pd.Series(["a", None], dtype="string"), 0.5),
    ],
)
def test_more_forms_of_labels(truth, predictions, score):
    assert metrics.js(truth=truth, predictions=predictions) == approx(score)


def test_labels_that_may_be_meant_otherwise_are_named():
    with pytest.raises(InputError, match="0/1 vectors"):
        metrics.js(truth=["[0, 1]", "[1, 0]"], predictions=["[1, 0]", "[0, 1]"])
    assert warned(streams.from_arrays(range(8), ["[0, 10]", "[10, 20]"] * 4, [0] * 8), "sets")
    rows = {"a": range(30), "y": ["2", "2.0", "x|y"] * 10}
    update = unfading.learn("m", rows, "ncm", target="y", kind="classification")
    assert warned(update, "'2' and '2.0'") and warned(update, "'x|y' is a class")


def dated(spelling, days):
    first = datetime.date(2024, 1, 1)
    return {"date": [(first + datetime.timedelta(i)).strftime(spelling) for i in days], "y": days}


@pytest.mark.parametrize(("spelling", "days"), [("%b %d", range(88)), ("%y-%m-%d", [14, 45, 74])])
def test_dates_that_fit_several_readings_are_never_guessed(spelling, days):
    with pytest.raises(InputError, match="date"):
        streams.from_table(dated(spelling, days) | {"a": days}, target="y", task="date:month")


@pytest.mark.parametrize("spelling", ["%y-%m-%d", "%y-%b-%d"])
def test_a_model_remembers_years_first_and_leaves_out_a_total_among_dates(spelling):
    unfading.learn(
        "m", dated(spelling, range(120)), "ridge:features=80", target="y", dates="year-first"
    )
    rows = {"date": [*dated(spelling, [74, 75])["date"], "Total"]}
    expected = unfading.predict("m", dated("%Y-%m-%d", [74, 75]))["prediction"].to_list()
    assert expected == approx([74, 75], abs=2)
    with pytest.warns(UserWarning, match="is a total"):
        assert unfading.predict("m", rows)["prediction"].to_list() == expected


def test_coarse_rows_that_repeat_by_chance_are_no_leak():
    x, y = RNG.integers(0, 3, (600, 5)), RNG.choice(["a", "b"], 600)
    assert not streams.from_arrays(x, y, [0] * 600).warnings
    assert warned(streams.from_arrays(x, y, [0] * 600, test=(x, y, [0] * 600)), "600 of the 600")
