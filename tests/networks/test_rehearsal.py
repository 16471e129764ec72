"""A pretrained network is tried before it is trusted."""

import os
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from pytest import approx

import unfading
from helpers import write_images
from tiny_models import (
    IMAGE_CONFIGS,
    TEXT_CONFIGS,
    save_image_model,
    save_text_model,
    save_tokenizer,
)
from unfading import InputError, evaluate, learners, streams
from unfading.networks import hugging_face
from unfading.networks.rehearsal import rehearse

# Texts of one token, of a few, and of more than any of the models can take.
TEXTS = [f"{colour}{' a' * n}" for n in (0, 1, 2, 4, 20) for colour in ("red", "green")]
ROWS = pl.DataFrame({"said": TEXTS, "colour": [text.split()[0] for text in TEXTS], "part": 0})
QUICK = {"epochs": 1, "batch_size": 4, "weight_decay": 0}


def text_stream(rows=ROWS):
    return streams.from_table(rows, target="colour", text="said", task="part", test=ROWS)


def image_stream():
    """Its last batch has one row."""
    x, y = np.random.default_rng(0).integers(0, 256, (5, 16, 16, 3), np.uint8), list("ababa")
    return streams.from_arrays(x, y, [0] * 5, test=(x, y, [0] * 5))


def check_training(network, stream, train):
    learner = learners.Naive(network=network, train=train, **QUICK)
    evaluate(learner, stream)
    model, x = learner.model.eval(), stream.for_learner(learner).x
    weights = {name: w for name, w in model.body.named_parameters() if w.requires_grad}
    assert bool(weights) == (train != "head")
    if train == "lora":
        model.body(model.body.encoder.probe_inputs()).sum().backward()
        assert all(".lora_" in name and w.grad is not None for name, w in weights.items())
    alone = model.infer(x[:1], features=True).numpy()
    assert model.infer(x, features=True)[:1].numpy() == approx(alone, abs=1e-3)


def architectures(configs, slow):
    """The `slow` ones, and those that are much like another, run with the real models."""
    wide = pytest.mark.skipif(
        not os.environ.get("UNFADING_TEST_BACKBONES"), reason="UNFADING_TEST_BACKBONES is not set"
    )
    return [pytest.param(kind, marks=wide if re.match(slow, kind) else ()) for kind in configs]


@pytest.mark.parametrize(
    "kind",
    architectures(TEXT_CONFIGS, "T5M|XLM|Modern|ConvB|Funnel|Longf|OPT|GPTN|Qwen"),
)
def test_each_kind_of_text_model_trains_and_a_row_does_not_depend_on_its_batch(kind):
    network, stream = save_text_model(kind=kind), text_stream()
    for train in ("all", "lora", "head"):
        check_training(network, stream, train)


@pytest.mark.parametrize(
    "kind", architectures(IMAGE_CONFIGS, "Cvt|Mobile|Data2|Dinov2W|Swinv2|RegNet|Pool|Seg")
)
def test_each_kind_of_image_model_trains(kind):
    network, stream = save_image_model(kind=kind), image_stream()
    check_training(network, stream, "all")
    check_training(network, stream, "head")
    if kind == "BitModel":  # peft cannot wrap its standardised convolutions
        with pytest.raises(InputError, match="train=lora: no layer takes an adapter"):
            check_training(network, stream, "lora")
    else:
        check_training(network, stream, "lora")


def test_a_last_row_joins_the_batch_before_where_batch_normalisation_needs_two():
    def steps(**config):
        network = save_image_model(f"tiny{len(config)}", "ResNetModel", **config)
        return evaluate(learners.Naive(network=network, **QUICK), image_stream()).cost["steps"]

    assert steps() == 2
    assert steps(hidden_sizes=[8] * 3, depths=[1] * 3) == 1  # its last map is 1 by 1


def test_the_rehearsal_leaves_the_batch_statistics_alone():
    layer = torch.nn.BatchNorm1d(2).train()
    step = rehearse(layer, layer, torch.tensor([[1.0, 2.0], [3.0, 8.0]]))
    assert step.needs_two_rows and step.reached == {"weight", "bias"}
    assert not layer.running_mean.any() and layer.weight.grad is None


def test_texts_are_cut_where_the_model_ends_and_not_where_its_files_say():
    network = save_text_model(kind="RobertaModel", max_position_embeddings=20)
    result = evaluate(learners.Naive(network=network, **QUICK), text_stream())
    assert "Some texts are cut at 18 tokens." in result.warnings


def test_a_padding_token_that_the_model_lacks_pads_but_is_refused_in_a_text():
    network = save_text_model(kind="GPT2Model")
    save_tokenizer("tiny", pad_token="[ADDED]")
    check_training(network, text_stream(), "all")
    with pytest.raises(InputError, match=r"the token \[ADDED\]"):
        check_training(network, text_stream(ROWS.with_columns(pl.col("said") + " [ADDED]")), "all")


def test_a_model_that_was_saved_to_give_tuples_runs():
    check_training(save_text_model("text", return_dict=False), text_stream(), "all")
    check_training(save_image_model("image", return_dict=False), image_stream(), "all")


def test_a_model_that_cannot_run_is_refused_with_the_cause():
    network = save_text_model(type_vocab_size=0)
    with pytest.raises(InputError, match=r"cannot take texts: .*(index|size)"):
        evaluate(learners.Naive(network=network), text_stream())


@pytest.mark.parametrize("kind", ["BeitModel", "FNetModel"])
def test_a_stored_model_keeps_the_features_that_it_was_trained_on(monkeypatch, kind):
    is_text = kind in TEXT_CONFIGS
    network = (save_text_model if is_text else save_image_model)(kind=kind)
    loader = "_load_text_encoder" if is_text else "_load_image_encoder"
    load, earlier = getattr(hugging_face, loader), learners.Naive(network=network, **QUICK)
    stream = (text_stream() if is_text else image_stream()).for_learner(earlier)
    with monkeypatch.context() as patch:
        patch.setattr(hugging_face, loader, lambda *given: load(*given).as_in_earlier_releases())
        evaluate(earlier, stream)
        expected = earlier.predict_scores(stream.x)
        unfading.save_learner(earlier, "earlier")
    assert unfading.load_learner("earlier").predict_scores(stream.x) == approx(expected, abs=1e-6)
    evaluate(now := learners.Naive(network=network, **QUICK), stream)
    assert now.predict_scores(stream.x) != approx(expected, abs=1e-3)


def test_the_time_is_estimated_for_a_frozen_encoder_and_for_texts(cli):
    write_images(Path("photos"), {"red": (200, 0, 0), "green": (0, 200, 0)})
    method = f"replay:network={save_image_model()},train=head,epochs=1"
    ran = cli("run photos --seeds 0 --jobs 1 -m", method)
    assert ran.status == 0 and "This will take roughly" in ran.err
    ROWS.write_csv("texts.csv")
    method = f"naive:network={save_text_model('text')},epochs=1"
    ran = cli("run texts.csv --target colour --text said --task part --seeds 0 --jobs 1 -m", method)
    assert ran.status == 0 and "This will take roughly" in ran.err
