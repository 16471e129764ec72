"""Intents that arrive task by task, in the splits of Zheng et al. (2024)."""

from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import PositiveInt

from unfading.data.hierarchy import Hierarchy
from unfading.data.inputs import Inputs, TableRows
from unfading.errors import InputError
from unfading.readers.intents import read_intents
from unfading.settings.base import checked_seed
from unfading.streams.assembly import rows_by_class
from unfading.streams.benchmark import Benchmark
from unfading.streams.benchmarks.split import FEATURES_SOFTMAX, ClassicSettings
from unfading.streams.class_splits import Order, class_order
from unfading.streams.refinement import Splits, refine
from unfading.streams.scenarios import in_scenario
from unfading.streams.stream import Stream

if TYPE_CHECKING:
    import polars as pl

SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SIZES = {"clinc150": (15, 10), "banking77": (7, 11)}  # the tasks, and the intents in each


class IntentSettings(ClassicSettings):
    tasks: PositiveInt | None = None  # only the first so many
    order: Order = "drawn"
    backbone: str | None = None
    backbone_device: str = "auto"


def intents(name: str, seed: int = 0, **settings: Any) -> Stream:
    """The seed draws the order of the intents, which are numbered alphabetically."""
    import polars as pl

    chosen, (count, size) = IntentSettings.checked(settings, name), SIZES[name]
    if chosen.tasks is not None and chosen.tasks > count:
        raise InputError(f"Bad setting tasks={chosen.tasks}: {name} has {count} tasks.")
    train, test = read_intents(name, chosen.data)
    classes = sorted(train["intent"].unique())
    if len(classes) != count * size or set(test["intent"]) != set(classes):
        raise InputError(
            f"{name} has {count * size} intents, but these files have {len(classes)} for training "
            f"and {test['intent'].n_unique()} for testing."
        )
    rows = pl.concat([train, test])
    numbers = rows["intent"].cast(pl.Enum(classes)).to_physical().to_numpy()
    parts = np.split(np.arange(rows.height), [train.height])
    train_rows, test_rows = (rows_by_class(classes, numbers, part) for part in parts)
    ordered = np.array(classes)[class_order(chosen.order, len(classes), checked_seed(seed))]
    order = ordered.reshape(count, size)[: chosen.tasks].tolist()
    splits, flat = Splits.cut(train_rows, test_rows, Fraction(0)), Hierarchy(dict.fromkeys(classes))
    y, tasks, labels = refine(splits, flat, order, rows.height)
    tasks = chosen.sampled(tasks, seed)

    warnings: list[str] = []
    x = _inputs(rows["text"], chosen, warnings)
    row_names = [f"train/{i}" for i in parts[0]] + [f"test/{i}" for i in range(test.height)]
    stream = Stream(
        name,
        x,
        y,
        tasks,
        labels,
        preset=FEATURES_SOFTMAX,
        seed=seed,
        settings=chosen.as_json(),
        pretrained=chosen.backbone is not None,
        notes={"source": "the authors' files" if chosen.data is None else str(chosen.data)},
        warnings=tuple(warnings),
        row_names=row_names.copy,
        unencoded=() if chosen.backbone else ("text",),
    )
    return in_scenario(stream, chosen.scenario)


def _inputs(texts: "pl.Series", chosen: IntentSettings, warnings: list[str]) -> Inputs:
    from unfading.features.text_embeddings import load_sentences

    if chosen.backbone is None:
        return TableRows(texts.to_frame())
    model = load_sentences(chosen.backbone, chosen.backbone_device)
    return model.columns({"text": texts}, warnings)


INTENT_BENCHMARKS = tuple(
    Benchmark(
        name,
        f"Sentences, in {count} tasks of {size} intents.",
        partial(intents, name),
        IntentSettings,
        (FEATURES_SOFTMAX,),
        can_stop_early=True,
    )
    for name, (count, size) in SIZES.items()
)
