"""Users' tables: dialects, encodings of columns, tasks and messages."""

import contextlib
import csv
import io
import json
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from unfading import InputError, evaluate, learners, score_predictions, streams
from unfading.readers.hierarchies import read_hierarchy
from unfading.readers.tables import delimited, spellings
from unfading.readers.tables.columns import Table
from unfading.readers.tables.grid import Dialect
from unfading.readers.tables.sheets import read_sheet

BY_QUARTER = {"target": "units", "task": "date:quarter"}
DATE_SPELLINGS = [
    "%Y-%m-%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%y",
    "%d %b %Y",
    "%B %d, %Y",
    "%Y/%m/%d 00:00",
    "%d-%b-%y",
]


def sales(rows=48):
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "date": [date(2023, 1, 13) + timedelta(days=5 * i) for i in range(rows)],
            "shop": [
                ["Zürich", "Köln; Süd", 'the "old" one, too', None][i % 4] for i in range(rows)
            ],
            "price": [
                None if i == 7 else round(float(v), 2)
                for i, v in enumerate(rng.normal(900, 900, rows))
            ],
            "units": rng.integers(10, 4000, rows),
        }
    )


def read(text, **settings):
    Path("t.csv").write_bytes(text.encode())
    dialect = Dialect.checked(settings, "test")
    table = Table([read_sheet("t.csv", dialect)], dialect)
    table.in_use = table.names
    return table


@settings(max_examples=40)
@given(
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from([(".", ""), (".", ","), (",", ""), (",", "."), (",", " "), (".", "'")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    dates=st.sampled_from(DATE_SPELLINGS),
    gap=st.sampled_from(["", "NA", "n/a", "#N/A", "null", "NaN", "-"]),
    title=st.sampled_from([[], [["Sales, 2023; final"], []], [["Sales", "", "", ""]]]),
    messy=st.sets(st.sampled_from(["spaces", "case", "empty rows", "empty column"])),
)
def test_any_dialect_reads_back_the_same(
    separator, decimal, encoding, ending, dates, gap, title, messy
):
    def cell(value):
        if isinstance(value, int | float):
            value = f"{value:,}".translate({ord("."): decimal[0], ord(","): decimal[1]})
        text = gap if value is None else value.strftime(dates) if isinstance(value, date) else value
        return f" {text}  " if "spaces" in messy else text

    header = [name.upper() if "case" in messy else name for name in sales().columns]
    rows = [[cell(value) for value in row] for row in (header, *sales().rows())]
    rows = [[*row[:2], "", *row[2:], ""] for row in rows] if "empty column" in messy else rows
    rows = [*rows[:9], [], [""] * len(rows[0]), *rows[9:], []] if "empty rows" in messy else rows
    csv.writer(text := io.StringIO(), delimiter=separator, lineterminator=ending).writerows(
        title + rows
    )
    Path("sales.csv").write_bytes(text.getvalue().encode(encoding))
    assert (
        streams.load("sales.csv", **BY_QUARTER).fingerprint
        == streams.from_table(sales(), **BY_QUARTER).fingerprint
    )


@settings(max_examples=150)
@given(
    content=st.binary(max_size=200) | st.text('ab,;"\n\r 1.5-{}[]:|', max_size=80).map(str.encode),
    start=st.sampled_from(
        [b"", b"a,b,gold,pred\n", b"PAR1", b"PK\x03\x04", b"\xff\xfe", b'{"a":1,"b":2}\n']
    ),
    suffix=st.sampled_from(["csv", "jsonl", "parquet", "xlsx"]),
)
def test_arbitrary_bytes_give_a_result_or_our_own_error(content, start, suffix):
    path = Path(f"any.{suffix}")
    path.write_bytes(start + content)
    with contextlib.suppress(InputError):
        assert len(streams.from_table(path, target="a", task="b")) > 0
    with contextlib.suppress(InputError):
        assert "metrics" in score_predictions(path)


def test_every_format_and_frame_gives_one_stream():
    import datasets

    table = sales().with_columns(pl.col("price") * 1e-9)
    table.write_parquet("s.parquet")
    table.write_ndjson("s.jsonl")
    table.write_csv("s.tsv", separator="\t")
    frame = pd.DataFrame(table.to_dict(as_series=False)).astype({"date": "datetime64[ns]"})
    frame.to_csv("s.csv.gz")
    frame.to_excel("s.xlsx", index=False, startrow=2, startcol=1)
    expected = streams.from_table(table, **BY_QUARTER)
    assert [task.name for task in expected] == ["2023-Q1", "2023-Q2", "2023-Q3"]
    hub = datasets.Dataset.from_dict(table.to_dict(as_series=False))
    for source in ("s.parquet", "s.jsonl", "s.tsv", "s.csv.gz", "s.xlsx", frame, table.lazy(), hub):
        stream = streams.from_table(source, **BY_QUARTER)
        np.testing.assert_allclose(stream.x, expected.x, atol=1e-6, err_msg=str(source))
        np.testing.assert_array_equal(stream.y, expected.y)


def test_a_hub_path_goes_to_polars(monkeypatch):
    asked = []
    monkeypatch.setattr(pl, "read_parquet", lambda address: asked.append(address) or sales())
    assert len(streams.load("hf://datasets/some/sales/train.parquet", **BY_QUARTER)) == 3
    assert asked == ["hf://datasets/some/sales/train.parquet"]


def test_the_two_air_quality_files_give_the_same_matrix(data, cli):
    flags = "--task Date:quarter --missing -200 -m ridge:features=300 --seeds 0 --json --fresh"
    found = cli("run", data / "tables/air-quality-as-found.csv", "--target NO2(GT)", flags).json
    clean = cli("run", data / "tables/air-quality-clean.csv", "--target no2_gt", flags).json
    assert found["runs"][0]["matrix"] == clean["runs"][0]["matrix"]
    assert "Dropped 1,642 of 9,357 rows" in clean["runs"][0]["warnings"][0]


def test_the_other_real_tables_run_with_their_warnings(data, cli):
    quick = "-m naive:steps=20 --seeds 0 --no-report"
    bikes = cli(
        "run", data / "tables/bike-sharing-hourly.csv", "--target cnt --task dteday:year", quick
    )
    assert (
        bikes.status == 0
        and "--drop casual,registered" in bikes.err
        and "'instant' looks like" in bikes.err
    )
    air = cli("run", data / "tables/beijing-pm25.csv", "--target pm2.5 --task year", quick)
    assert air.status == 0 and "Dropped 2,067" in air.err and "'No' looks like" in air.err


def test_twenty_rows_with_named_unequal_tasks_run_in_one_command(cli):
    sites = ["north"] * 11 + ["[bold]south"] * 6 + ["=east"] * 3
    pl.DataFrame(
        {"site": sites, "a": [None, *np.sin(range(19))], "y": np.cos(range(20))}
    ).write_csv("t.csv")
    runs = cli("run t.csv --target y --task site --seeds 0 --json --jobs 1").json["runs"]
    assert [run["method"] for run in runs] == ["naive", "replay", "ridge", "boosting", "joint"]
    assert runs[0]["tasks"] == ["north", "[bold]south", "=east"]
    assert "[bold]south" in cli("describe t.csv --target y --task site").out


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl"])
def test_a_late_stray_word_is_named(suffix, cli):
    rows = [["t", "a", "y"]] + [
        [i // 1000, "oops" if i == 2500 else i / 7, i % 9] for i in range(3000)
    ]
    if suffix == "xlsx":
        with xlsxwriter.Workbook("t.xlsx") as book:
            sheet = book.add_worksheet()
            for i, row in enumerate(rows):
                sheet.write_row(i + 2, 0, row)
    elif suffix == "csv":
        Path("t.csv").write_text(
            "Title\n" + "\n".join(",".join(map(str, r)) for r in [*rows[:5], [], *rows[5:]])
        )
    else:
        Path("t.jsonl").write_text(
            "\n".join(json.dumps(dict(zip(rows[0], r, strict=True))) for r in rows[1:])
        )
    row = "row 2501" if suffix == "jsonl" else "row 2504"
    assert cli(f"describe t.{suffix} --target y --task t").is_refusal(
        f"t.{suffix}", row, "'a'", "oops"
    )
    assert (
        cli(f"describe t.{suffix} --target y --task t --missing oops --json").json["read"][
            "inputs"
        ][0]["missing"]
        == 1
    )


@pytest.mark.parametrize(
    ("text", "kind", "flag", "choice", "expected"),
    [
        ("a,b\n01/02/1970,1\n03/02/1970,2\n", "date", "dates", "day-first", [31, 33]),
        ("a,b\n01/02/1970,1\n03/02/1970,2\n", "date", "dates", "month-first", [1, 60]),
        ("a;b\n1.234;1\n12.500;2\n", "number", "decimal", "comma", [1234, 12500]),
        ('a,b\n"1,234",1\n12,2\n', "number", "decimal", "point", [1234, 12]),
    ],
)
def test_what_is_truly_ambiguous_names_its_flag(text, kind, flag, choice, expected):
    with pytest.raises(InputError, match=f"two ways.*--{flag} {choice}"):
        read(text).values("a", kind)
    assert read(text, **{flag: choice}).values("a", kind).tolist() == expected


def test_other_columns_settle_a_convention():
    assert read("a;b\n1.234;1,5\n2.000;2,25\n").values("a").tolist() == [1234, 2000]
    assert read("a,b\n1.234,1\n2.000,2\n").values("a").tolist() == [1.234, 2]


def test_spellings_by_hand():
    numbers = pl.Series(["$1,234.50", "(12)", "−3", "12%", "1e3", "1,23,456", "1,2", "12 kg"])
    assert spellings.numbers(numbers, "point").to_list() == [
        1234.5,
        -12,
        -3,
        0.12,
        1000,
        123456,
        None,
        None,
    ]
    assert spellings.hours(pl.Series(["18.30.00", "12:00 AM", "1:15 pm", "25:00"])).to_list() == [
        18.5,
        0,
        13.25,
        None,
    ]
    moments = pl.Series(["1970-01-02T06:00:00+01:00", "Fri, 2 Jan 1970", "1970-02", "31/02/1970"])
    assert spellings.days(moments, "day-first").to_list() == [1.25, 1, 31, None]


@pytest.mark.parametrize("large", [0, 2**24])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n3,4,5\n6,7\n", "row 3, has more cells"),
        ('a,b\n1,2\n3,"x\n6,7\n', "row 3, has a quote"),
        ("a,a\n1,2\n", "two columns called 'a'"),
        ("1.5,2\n3,4\n", "no header"),
        ("a,b\n", "no rows"),
    ],
)
def test_broken_files_are_named(text, message, large, monkeypatch):
    monkeypatch.setattr(delimited, "LARGE_BYTES", large)
    with pytest.raises(InputError, match=message):
        read(text)


def test_folders_run_in_natural_order_each_in_its_own_dialect():
    Path("months").mkdir()
    for name, text in {"10": "A;Y\n1,5;1\n2,5;2\n", "2": "y,a\n3,0.5\n4,1.5\n"}.items():
        Path(f"months/m{name}.csv").write_text(text)
    stream = streams.load("months", target="y")
    assert [task.name for task in stream] == ["m2", "m10"]
    assert np.ptp(stream.x[[1, 2], 0]) == 0 and stream.y[:, 0].tolist() == [3, 4, 1, 2]


def test_a_train_and_test_pair_holds_nothing_out():
    Path("pair").mkdir()
    sales()[::2].write_csv("pair/train.csv")
    sales()[1::2].write_csv("pair/test.csv")
    for stream in (
        streams.load("pair", **BY_QUARTER),
        streams.load("pair/train.csv", test="pair/test.csv", **BY_QUARTER),
    ):
        assert np.concatenate([task.train for task in stream]).tolist() == list(range(24))
        assert np.concatenate([task.test for task in stream]).tolist() == list(range(24, 48))


def test_tasks_go_by_time_and_the_last_rows_can_be_held_out():
    table = sales().reverse()
    stream = streams.from_table(table, holdout="last", **BY_QUARTER)
    assert stream[0].name == "2023-Q1"
    for task in stream:
        assert table["date"][task.train].max() < table["date"][task.test].min()
    weeks = pl.DataFrame(
        {
            "d": [datetime(2020, 12, 31, 23), datetime(2021, 1, 3), datetime(2021, 1, 4)],
            "a": 1,
            "y": 2,
        }
    )
    assert [t.name for t in streams.from_table(weeks, target="y", task="d:week")] == [
        "2020-W53",
        "2021-W01",
    ]


def test_encodings_use_only_the_first_tasks_training_rows():
    def changed(table, where):
        return table.with_columns(
            price=pl.when(where).then(1e6).otherwise("price"),
            shop=pl.when(where).then(pl.lit("Aarau")).otherwise("shop"),
        )

    train, test = sales().gather_every(3), sales().gather_every(3, offset=1)
    before = streams.from_table(train, test=test, **BY_QUARTER)
    is_later = pl.col("date").dt.quarter() > 1
    after = streams.from_table(changed(train, is_later), test=changed(test, True), **BY_QUARTER)
    np.testing.assert_array_equal(after.lesson(0).x, before.lesson(0).x)

    # With our own holdout only the prices change, since the shops help to choose its rows.
    before = streams.from_table(sales(), **BY_QUARTER)
    others = ~pl.int_range(pl.len()).is_in(before[0].train.tolist())
    dearer = sales().with_columns(price=pl.when(others).then(1e6).otherwise("price"))
    after = streams.from_table(dearer, **BY_QUARTER)
    np.testing.assert_array_equal(after.lesson(0).x, before.lesson(0).x)


def test_a_category_first_seen_later_is_learned():
    shops = ["a", "b"] * 30 + ["c", "d", "e"] * 20
    table = {"t": [0] * 60 + [1] * 60, "shop": shops, "y": [ord(shop) ** 2 % 7 for shop in shops]}
    assert (
        evaluate(
            learners.Ridge(features=200), streams.from_table(table, target="y", task="t")
        ).metrics["acc"]
        > 0.999
    )


def test_text_is_classification_and_a_flag_overrides():
    x = np.random.default_rng(0).normal(size=200)
    table = {
        "t": np.arange(200) // 100,
        "a": x,
        "word": np.where(x > 0, "None", "some").tolist(),
        "code": 1 * (x > 0),
    }
    words = streams.from_table(table, target="word", task="t", drop="code")
    codes = streams.from_table(table, target="code", task="t", drop="word")
    assert (words.labels.classes, codes.labels.classes) == (("None", "some"), ("0", "1"))
    assert streams.from_table(table, target="code", task="t", kind="regression").labels is None
    assert "'code'" in streams.from_table(table, target="word", task="t").warnings[0]
    for method in ("naive:steps=100", "lineage"):
        assert evaluate(learners.make(method), words).metrics["acc"] > 0.85


@pytest.mark.parametrize(
    "text",
    [
        '{"animal": {"bear": ["polar", "brown"]}, "bus": []}',
        '{"bear": "animal", "polar": "bear", "brown": "bear", "bus": null}',
        "Child;Parent\npolar;bear\nbrown;bear\nbear;animal\nbus;\n",
    ],
)
def test_each_form_of_hierarchy_cuts_a_table(text):
    path = Path("tree.json" if text[0] == "{" else "tree.csv")
    path.write_text(text)
    assert read_hierarchy(path).parents == {
        "animal": None,
        "bear": "animal",
        "polar": "bear",
        "brown": "bear",
        "bus": None,
    }
    table = {"a": np.sin(range(150)), "kind": ["polar", "brown", "bus"] * 50}
    tasks = streams.from_table(table, target="kind", hierarchy=path).describe()["tasks"]
    assert [(sorted(task["classes"]), task["train_rows"]) for task in tasks] == [
        (["animal"], 2 * 16),
        (["bear", "bus"], 2 * 16 + 40),
        (["brown", "polar"], 2 * 32),
    ]
    with pytest.raises(InputError, match=r"'polr'.*'polar'"):
        streams.from_table(table | {"kind": ["polr"] * 150}, target="kind", hierarchy=path)


def test_limits_are_refused_by_name(cli):
    many = pl.DataFrame(
        {"t": range(6000), "one": 0, "word": [f"w{i}x" for i in range(6000)], "y": 1.5}
    )
    with pytest.raises(InputError, match="limit of 5,000 tasks"):
        streams.from_table(many, target="y", task="t")
    with pytest.raises(InputError, match=r"limit of 2,000 categories.*--drop word"):
        streams.from_table(many, target="y", task="one", features="word")
    with pytest.raises(InputError, match="limit of 10,000 columns"):
        read(",".join(f"c{i}" for i in range(10_001)) + "\n" + "1," * 10_000 + "1\n")
    assert cli("run ten-part --set train_rows=1000000000000").is_refusal("memory")


def test_months_run_by_the_calendar_and_totals_are_left_out():
    Path("months").mkdir()
    for name in ("april_2024", "January 2024", "dec-2023"):
        Path(f"months/{name}.csv").write_text("shop,y\na,1\nb,2\na,3\nTotal,6\n")
    stream = streams.load("months", target="y")
    assert [task.name for task in stream] == ["dec-2023", "January 2024", "april_2024"]
    assert stream.y.max() == 3 and "row 5 is a total" in stream.warnings[0]


def test_names_that_no_reader_could_tell_apart_are_one_name():
    plain, pasted = "Caf\xe9 bar", "Cafe\u0301\xa0bar"
    table = {"a": np.sin(range(80)), "kind": [plain, pasted, "bus", "bus"] * 20}
    stream = streams.from_table(table, target="kind", hierarchy={"shop": [pasted], "bus": []})
    assert sorted(stream.labels.classes) == [plain, "bus", "shop"]
    scores = score_predictions({"gold": [plain, plain], "pred": [pasted, json.dumps([pasted])]})
    assert scores["metrics"]["pw_js"] == 1


def test_names_that_look_alike_are_warned_of():
    table = {"t": [0] * 40, "shop": ["north", "North"] * 20, "kind": ["a", "a.", "b", "c"] * 10}
    flat = " ".join(streams.from_table(table, target="kind", task="t").warnings)
    assert "'North' and 'north'" in flat and "'a' and 'a.'" in flat
    tree = {"a": "bear", "a.": "bear", "b": "Bear", "c": "bear"}
    stream = streams.from_table(table, target="kind", hierarchy=tree)
    assert "'Bear' and 'bear'" in " ".join(stream.warnings)


@pytest.mark.parametrize("ending", ["\n", "\r"])
def test_json_lines_take_pythons_nan_and_name_a_broken_line(ending):
    lines = [json.dumps({"a": value, "b": [value]}) for value in (0.1, float("nan"), 3)]
    Path("t.jsonl").write_bytes(ending.join(lines).encode())
    values = Table([read_sheet("t.jsonl", Dialect())], Dialect()).values("a")
    np.testing.assert_equal(values, [0.1, np.nan, 3])
    Path("t.jsonl").write_bytes(ending.join([*lines, "", '{"a": 1,}']).encode())
    with pytest.raises(InputError, match=r"t\.jsonl, line 5, is not JSON"):
        read_sheet("t.jsonl", Dialect())


def test_a_column_on_another_sheet_points_to_the_flag(cli):
    with xlsxwriter.Workbook("book.xlsx") as book:
        book.add_worksheet("Notes").write_column(0, 0, ["Exported", "today"])
        sales().write_excel(book, "Data")
    assert cli("describe book.xlsx --target units").is_refusal("'units'", "--sheet")


def test_a_header_in_words_is_found_and_an_empty_gold_column_is_refused():
    assert score_predictions({"Y true": [1, 2], "Y pred": [1, 2]})["metrics"]["r2"] == 1
    with pytest.raises(InputError, match="'gold' has no labels"):
        score_predictions({"gold": ["", ""], "pred": ["a", "b"]})


def test_another_encoding_is_asked_for_and_never_read_as_latin(cli):
    rows = "".join(f"{city},{i % 2},{i}\n" for i, city in enumerate(["Москва", "Киев"] * 10))
    Path("t.csv").write_bytes(f"город,t,y\n{rows}".encode("cp1251"))
    command = "describe t.csv --target y --task t --json"
    assert cli(command).is_refusal("encoding=")
    assert cli(command, "--set encoding=cp1251").json["read"]["inputs"][0]["name"] == "город"
