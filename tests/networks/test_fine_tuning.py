"""`network=hf:NAME`."""

import os
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from pytest import approx

import unfading
from helpers import timeless, write_images
from tiny_models import save_image_model, save_text_model
from unfading import Checkpoint, InputError, evaluate, learners, streams
from unfading.networks import hugging_face
from unfading.state.hashing import generator

COLOURS = ["red", "green", "blue", "grey"]
QUICK = {"epochs": 1, "batch_size": 8}


def sentences(rows=96):
    colours = [COLOURS[2 * (2 * i // rows) + i % 2] for i in range(rows)]
    said = [f"a {'very ' * (i % 5)}{colour} car" for i, colour in enumerate(colours)]
    return pl.DataFrame({"said": said, "colour": colours, "part": np.arange(rows) * 2 // rows})


def text_stream(table=None):
    table = sentences() if table is None else table
    return streams.from_table(table, target="colour", text="said", task="part")


def test_without_dropout_naive_equals_a_plain_transformers_loop():
    network, stream, losses = save_text_model(), text_stream(), []
    learner = learners.Naive(network=network, pretrained_dropout=False, epochs=2, batch_size=8)
    evaluate(learner, stream, callback=lambda event: losses.append(event.values.get("loss")))

    start = learners.Naive(network=network)
    start.bind(stream.for_learner(start).spec("cpu"), 0)
    start.start(start.spec, 0)
    encoder = transformers.AutoModel.from_pretrained("tiny").eval()
    tokenizer, head, expected = transformers.AutoTokenizer.from_pretrained("tiny"), [], []
    for number in range(2):
        lesson = stream.for_learner(start).lesson(number)
        start.session.task = number
        start.training.begin_task(lesson)  # only for the random first values of the new outputs
        drawn = start.model.head.weights[-1], start.model.head.biases[-1]
        head.append([each.detach().clone().requires_grad_() for each in drawn])
        groups = [
            {"params": [each for block in head for each in block], "lr": 5e-3},
            {"params": list(encoder.parameters()), "lr": 5e-5},
        ]
        optimizer = torch.optim.AdamW(groups, weight_decay=0.01)
        warm_up = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(step + 1, 1))
        texts, labels = lesson.x.frame["said"], torch.tensor(lesson.y.argmax(axis=1))
        for epoch in range(2):
            order = generator(0, "batches", number, epoch).permutation(len(texts))
            for rows in np.split(order, range(8, len(order), 8)):
                batch = tokenizer(texts[rows].to_list(), padding=True, return_tensors="pt")
                mask = batch["attention_mask"][..., None]
                features = (encoder(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)
                weights, biases = (torch.cat(parts) for parts in zip(*head, strict=True))
                loss = torch.nn.functional.cross_entropy(
                    features @ weights.T + biases, labels[rows]
                )
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                warm_up.step()
                expected.append(loss.item())
        start.model.head.decay.data = learner.model.head.decay.data.new_tensor(
            (1 - 5e-3 * 0.01) ** len(expected)
        )
    assert [loss for loss in losses if loss is not None] == approx(expected, rel=1e-4)
    ours = learner.model.body.model.embeddings.word_embeddings.weight
    assert torch.allclose(ours, encoder.embeddings.word_embeddings.weight, atol=1e-6)


@pytest.mark.parametrize(
    "method",
    [
        *("ewc", "si", "mas", "lwf", "replay", "der", "er-ace", "mir", "gem", "agem", "gdumb"),
        *("icarl-cnn", "icarl-norm", "lucir", "joint", "ewc+lwf+replay"),
    ],
)
@pytest.mark.parametrize("train", ["all", "lora"])
def test_every_gradient_method_trains_it(method, train):
    learner = learners.make(method, network=save_text_model(), train=train, **QUICK)
    result = evaluate(learner, text_stream(sentences(40)))
    assert result.pretrained and len(result.curve) == 2
    probe = learner.model.body.encoder.probe_inputs()
    assert not torch.equal(learner.model.eval().body(probe), learner.model.body.probe)


@pytest.mark.parametrize("kind", ["BertModel", "GPT2Model", "T5Model"])
@pytest.mark.parametrize("train", ["all", "head", "lora"])
def test_it_keeps_the_learners_contract_and_stores_only_what_can_change(kind, train):
    settings = {"train": train, "epochs": 2, "batch_size": 16}
    learner = learners.Replay(network=save_text_model(kind=kind), keep=1, **settings)
    stream = text_stream(sentences(40))
    assert unfading.check_learner(learner, stream)
    trained = evaluate(learner, stream).cost["trainable_weights"]
    stored = sum(each.numel() for each in learner.model.state_dict().values())
    assert stored == trained + 2 * 8  # and the probe
    assert (trained == 4 * 9 + 1) == (train == "head")
    assert learner.memory.x.frame.columns == ["said"] and learner.stored_rows == 4


def test_dropout_is_on_and_the_rates_warm_up():
    network, stream, rates = save_text_model(), text_stream(), []
    with_dropout, without = (
        learners.Naive(network=network, pretrained_dropout=on, steps=30) for on in (True, False)
    )
    evaluate(with_dropout, stream, callback=lambda event: rates.append(event.values.get("rate")))
    evaluate(without, stream)
    assert with_dropout.state().fingerprint() != without.state().fingerprint()
    assert rates[:4] == approx([5e-3 / 3, 1e-2 / 3, 5e-3, 5e-3])


def test_a_killed_run_resumes_identically():
    network, stream = save_text_model(), text_stream()

    def run(**options):
        learner = learners.make("ewc+der", network=network, train="lora", epochs=2, keep=3)
        return evaluate(learner, stream, **options), learner.state().fingerprint()

    def stop(task, done):
        if (task, done) == (1, 0.5):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(checkpoint=Checkpoint("kept"), on_progress=stop)
    tasks = []
    resumed = run(checkpoint=Checkpoint("kept"), on_progress=lambda task, done: tasks.append(task))
    whole = run()
    assert tasks[0] == 1 and (timeless(resumed[0]), resumed[1]) == (timeless(whole[0]), whole[1])


def test_learn_serves_texts_and_knows_its_network_by_what_it_computes(monkeypatch):
    table, method = sentences(), f"replay:network={save_text_model()},pretrained_lr=0.01,epochs=16"
    first, second = table.partition_by("part")
    update = unfading.learn("model", first, method, target="colour", text="said")
    assert "reads only the text, and not part" in " ".join(update.warnings)
    assert unfading.learn("model", second).status == "updated"
    assert unfading.learn("model", second).status == "unchanged"
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    model = unfading.load_model("../model")
    assert [model.predict({"said": f"a {colour} car"}) for colour in COLOURS] == COLOURS

    save_text_model("../tiny", seed=1)
    with pytest.raises(InputError, match="is not the network this model was made with"):
        unfading.load_model("../model")


def test_a_model_opens_after_transformers_has_renamed_the_weights(monkeypatch):
    method = f"naive:network={save_text_model()},epochs=1"
    unfading.learn("model", sentences(), method, target="colour", text="said")
    before = unfading.load_model("model").predict_proba(sentences())

    def renaming(*arguments, **options):
        model, loading = load(*arguments, **options)
        model._modules["inputs"] = model._modules.pop("embeddings")
        monkeypatch.setattr(type(model), "embeddings", property(lambda self: self.inputs), False)
        return model, loading

    load = transformers.AutoModel.from_pretrained
    monkeypatch.setattr(transformers.AutoModel, "from_pretrained", renaming)
    hugging_face._load_text_encoder.cache_clear()
    assert unfading.load_model("model").predict_proba(sentences()) == approx(before)
    hugging_face._load_text_encoder.cache_clear()


def test_numbers_are_predicted_from_text_and_long_texts_are_named():
    table = sentences().with_columns(price=pl.col("said").str.len_chars() * 100.5).drop("colour")
    stream = streams.from_table(table, target="price", text="said", task="part")
    settings = {"pretrained_lr": 0.01, "lr": 0.02, "epochs": 20, "pretrained_dropout": False}
    network = save_text_model()
    assert evaluate(learners.Joint(network=network, **settings), stream).metrics["acc"] > 0.8
    cut = evaluate(learners.Naive(network=network, max_tokens=4, epochs=1), stream)
    assert "Some texts are cut at 4 tokens." in cut.warnings


@pytest.mark.parametrize(("kind", "train"), [("ViTModel", "all"), ("ResNetModel", "lora")])
def test_image_folders_are_run_and_learned_and_the_files_may_go(cli, kind, train):
    write_images(Path("first"), {"red": (200, 0, 0), "green": (0, 200, 0)})
    write_images(Path("second"), {"blue": (0, 0, 200), "grey": (90, 90, 90)})
    for part in ("first", "second"):
        shutil.copytree(part, "all", dirs_exist_ok=True)
    recipe = f"train={train},pretrained_lr=0.01,lr=0.02,epochs=15"
    method = f"replay:network={save_image_model(kind=kind)},{recipe}"
    (run,) = cli("run all --set classes_per_task=2 --jobs 1 --json -m", method).json["runs"]
    assert run["metrics"]["acc"] == 1 and run["pretrained"]
    unfading.learn("model", "first", method)
    shutil.rmtree("first")
    unfading.learn("model", "second")
    predicted = unfading.predict("model", "all")
    assert all(file.startswith(colour) for file, colour in predicted.iter_rows())


def test_inputs_that_it_cannot_read_are_refused_by_name():
    network = save_text_model()
    with pytest.raises(InputError, match="needs texts or images"):
        evaluate(learners.Naive(network=network), streams.load("iirc-toy"))
    with pytest.raises(InputError, match="--text"):
        table = streams.from_table(sentences(), target="colour", task="part")
        evaluate(learners.Naive(network=network), table)
    with pytest.raises(InputError, match="no model of text"):
        evaluate(learners.Naive(network=save_image_model("vision")), text_stream())
    with pytest.raises(InputError, match="network=hf:"):
        evaluate(learners.Naive(), text_stream())
    with pytest.raises(InputError, match="max_tokens=12 at most"):
        evaluate(learners.Naive(network=network, max_tokens=13), text_stream())
    result = evaluate(
        learners.Naive(train="lora", steps=1, trainer="torch"), streams.load("ten-part", tasks=2)
    )
    assert "no effect here: train" in result.warnings[0]


@pytest.mark.skipif(
    not os.environ.get("UNFADING_TEST_BACKBONES"), reason="UNFADING_TEST_BACKBONES is not set"
)
def test_a_real_model_learns_intents_with_replay(data):
    stream = streams.load("clinc150", data=data / "text", tasks=2, train_rows=200)
    network = "hf:sentence-transformers/all-MiniLM-L6-v2"
    learner = learners.Replay(network=network, train="lora", keep=5, epochs=2)
    assert evaluate(learner, stream).metrics["acc"] > 0.85
