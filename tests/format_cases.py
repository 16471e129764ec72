"""What the samples in formats/ hold. A release's code writes them:

PYTHONPATH=RELEASE/src python tests/format_cases.py FOLDER [CASE ...]
"""

import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

import unfading
from unfading import Checkpoint, evaluate, learners, streams

SMALL = "hidden=[3],epochs=3,lr=0.05"
FOR_BOTH = ("naive", "ewc", "si", "mas", "lwf", "replay", "der", "agem", "joint")
CASES = {f"{name}-numbers": f"{name}:{SMALL}" for name in FOR_BOTH}
CASES |= {f"{name}-labels": f"{name}:{SMALL}" for name in (*FOR_BOTH, "icarl-cnn", "icarl-norm")}
CASES |= {
    "lucir-labels": f"lucir:{SMALL},hcv=true",
    "ncm-labels": "ncm:hcv=true",
    "ranpac-labels": "ranpac:features=8",
    "lineage-labels": "lineage",
    "replay-class": f"replay:{SMALL}",
    "lineage-class": "lineage",
    "ridge-numbers": "ridge:features=50",
    "sgd-numbers": "sklearn.linear_model::SGDRegressor",
    "sgd-class": "sklearn.linear_model::SGDClassifier",
    "tree-class": "sklearn.tree::DecisionTreeClassifier",
}
FORMAT_1 = tuple(CASES)
ONLINE = f"{SMALL},batch_size=16,total=12,loss=cross_entropy"
CASES |= {f"{name}-class": f"{name}:{ONLINE}" for name in ("er-ace", "mir", "gem", "gdumb")}
CASES |= {
    "der-class": f"der:{ONLINE},reservoir=true",
    "si-numbers-published": "si:hidden=[3],steps=5,online=true,draws=published",
    "fecam-class": "fecam",
    "unmix-labels": "unmix:features=8",
    "ridge-class": "ridge:features=50,half_life=2",
    "boosting-class": "boosting:trees=3,window=2",
    "boosting-numbers": "boosting:trees=3",
}
FORMAT_2 = tuple(CASES)
# In icarl-norm-labels one hidden unit is never active beside another. A cosine head ignores a
# feature's length, so that unit's gradient is 0 but for rounding, which Adam scales up to whole
# steps. That sample's last score therefore depends on the processor. This wider network's does not.
CASES["icarl-norm-wide-labels"] = "icarl-norm:hidden=[16],epochs=3,lr=0.05"
CASES["combined-numbers"] = f"ewc+replay:{SMALL},strength=5,keep=9"
CASES |= {
    "parts-class": f"ewc+lwf:{SMALL},ewc.strength=5,lwf.strength=2",
    "unmix-budget-labels": "unmix:features=8,megabytes=0.1",
    "ridge-log-numbers": "ridge:features=50,log_target=true",
    "boosting-log-numbers": "boosting:trees=3,log_target=true",
}
FORMAT_3 = tuple(case for case in CASES if case != "icarl-norm-labels")
CASES |= {f"{name}-class": f"{name}:{ONLINE}" for name in ("icarl", "wa")}
CASES["bic-class"] = f"bic:{ONLINE},correction_epochs=2"
FORMAT_4 = tuple(case for case in CASES if case != "icarl-norm-labels")
FORMATS = {"0.1.0": FORMAT_1, "0.2.0": FORMAT_2, "0.3.0": FORMAT_3, "0.4.0": FORMAT_4}
LORA = "replay:network=hf:tiny,train=lora,pretrained_lr=0.01,epochs=10"
TREE = {"low": ["c0", "c1"], "high": ["c2", "c3"]}


def batch(case, number):
    """Whole numbers, so that the data's fingerprint is the same on every machine."""
    rows = np.arange(80)
    leaf = rows % 4 if number == 0 else rows % 2 + 2 * (number - 1)
    a, b = 9 * leaf + rows % 3, 7 * (leaf % 2) + rows % 5
    names = [("low", "high")[i // 2] if number == 0 else f"c{i}" for i in leaf]
    return {"a": a, "b": b, "y": a + 3 * b if "numbers" in case else names}


def hierarchy(case):
    return {"hierarchy": TREE} if case.endswith("labels") else {}


def own_code(case):
    return CASES[case] if "::" in CASES[case] else None


def predicted(case):
    return unfading.predict(case, batch(case, 0), own_code(case))["prediction"].to_list()[:20]


def learn_more(case):
    return [row["after"] for row in unfading.learn(case, batch(case, 2), own_code(case)).batches]


def run(case, on_progress):
    parts = [batch(case, number) for number in range(3)]
    x = np.vstack([np.c_[part["a"], part["b"]] for part in parts])
    y, task = np.concatenate([part["y"] for part in parts]), np.arange(240) // 80
    stream = streams.from_arrays(x, y, task, test=(x[::3], y[::3], task[::3]), **hierarchy(case))
    # The samples of this case are from before ridge leaned.
    former = {"lean": False} if case == "ridge-numbers" and unfading.__version__ != "0.1.0" else {}
    # And these are from before they took their authors' defaults.
    former |= {"ranpac-labels": {"ridge": 300}, "fecam-class": {"variant": "resnet"}}.get(case, {})
    return evaluate(
        learners.make(CASES[case], **former),
        stream,
        device="cpu",
        checkpoint=Checkpoint("checkpoints", every=0),
        on_progress=on_progress,
    )


def stop_within_the_second_task(task, done):
    if (task, done) > (1, 0.5):
        raise KeyboardInterrupt


def codes(names):
    return {"code": names * 20, "y": [10 * i + len(name) for i, name in enumerate(names)] * 20}


def predicted_for_codes():
    rows = {"code": ["250.0", "250", "V10", "May", "August", "never"]}
    return unfading.predict("codes", rows)["prediction"].to_list()


def write_codes():
    """Categories that arrive later, and codes that look like numbers."""
    unfading.learn("codes", codes(["250.0", "V10", "V20"]), "ridge:features=60", target="y")
    unfading.learn("codes", codes(["May", "August", "June"]))
    Path("codes/.lock").unlink(missing_ok=True)
    Path("codes/expected.json").write_text(json.dumps(predicted_for_codes()))


def sentences(colours):
    return {"said": [f"a {colour} car" for colour in colours] * 20, "y": colours * 20}


def predicted_for_sentences():
    predicted = unfading.predict("lora", sentences(["red", "blue"]), LORA, probabilities=True)
    return predicted.drop("said", "y", "prediction", strict=False).to_numpy()[:2].ravel().tolist()


def write_fine_tuned():
    """A tiny random encoder, and a model that holds adapters for it and a buffer of texts."""
    from tiny_models import save_text_model

    save_text_model("tiny")
    unfading.learn("lora", sentences(["red", "green"]), LORA, target="y", text="said")
    Path("lora/.lock").unlink(missing_ok=True)
    Path("lora/expected.json").write_text(json.dumps(predicted_for_sentences()))


def write_samples():
    write_codes()
    write_cases(FORMATS[unfading.__version__])
    if unfading.__version__ != "0.1.0":
        write_results()
    if unfading.__version__ not in ("0.1.0", "0.2.0"):
        write_fine_tuned()


def write_cases(cases):
    expected = {}
    for case in cases:
        method = CASES[case]
        unfading.learn(case, batch(case, 0), method, target="y", **hierarchy(case))
        unfading.learn(case, batch(case, 1), own_code(case))
        stored = Path(case, "model.safetensors").read_bytes()
        expected[case] = {"predicted": predicted(case), "scores": learn_more(case)}
        expected[case]["predicted_later"] = predicted(case)
        Path(case, "model.safetensors").write_bytes(stored)
        Path(case, "earlier/2.safetensors").unlink(missing_ok=True)
        if case != "ridge-class":  # one sample of undo is enough
            shutil.rmtree(Path(case, "earlier"), ignore_errors=True)
        Path(case, ".lock").unlink(missing_ok=True)
        if not own_code(case):  # an estimator's checkpoint is named after scikit-learn's version
            expected[case]["curve"] = run(case, None).curve
            with suppress(KeyboardInterrupt):
                run(case, stop_within_the_second_task)
    Path("expected.json").write_text(json.dumps(expected))


def write_results():
    """A study with published figures and scores during training, and a saved learner."""
    Path("study.toml").write_text(
        'seeds = [0]\nscore_every = 2\nstreams = [{ name = "ten-part", set = { tasks = 2 } }]\n'
        'methods = [{ name = "naive:steps=4,hidden=[3]", published = { acc = [0.5, 0.1] } }]\n'
    )
    unfading.run_study("study.toml", "study", jobs=1, save_models=True)
    (saved,) = Path("study/models").iterdir()
    predicted = unfading.load_learner(saved).predict(np.eye(6, dtype=np.float32))
    Path("study/predicted.json").write_text(json.dumps(predicted.ravel().tolist()))


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    if sys.argv[2:]:
        write_cases(sys.argv[2:])
    else:
        write_samples()
