"""With a gate, whatever could not be checked in a log of lm-evaluation-harness does not pass."""

import json
import math
import random
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from sklearn import metrics as theirs

import unfading
from unfading import InputError

DATE = "2026-01-01T10-00-00.1"


def task(cells, metric="acc", how="mean", score=None, higher=True, row=None, **config):
    rows = [
        {"doc_id": i, "doc": {"q": i}, "filter": "none", metric: cell} | (row or {})
        for i, cell in enumerate(cells)
    ]
    listed = [{"metric": metric, "aggregation": how, "higher_is_better": higher}]
    scores = {f"{metric},none": np.mean(cells) if score is None else score}
    return {"results": scores, "configs": {"metric_list": listed} | config, "samples": rows}


def right_on(count, **more):
    return task([float(i < count) for i in range(100)], **more)


def report_of(tasks):
    parts = ("results", "configs", "samples")
    return {part: {name: each[part] for name, each in tasks.items()} for part in parts}


def save(folder, report, date=DATE):
    Path(folder).mkdir(exist_ok=True)
    results = {key: value for key, value in report.items() if key != "samples"}
    Path(folder, f"results_{date}.json").write_text(json.dumps(results))
    for name, rows in report["samples"].items():
        Path(folder, f"samples_{name}_{date}.jsonl").write_text("\n".join(map(json.dumps, rows)))


def compared(old, new, **settings):
    """The task `own`, beside one that does not change."""
    for folder, own in (("old", old), ("new", new)):
        save(folder, report_of({"other": right_on(70)} | ({"own": own} if own else {})))
    return unfading.compare("old", "new", **{"max_drop": 0.02} | settings)


def logged(skill):
    """Tasks as the harness logs them, with scores worked out apart from our code."""
    rng = np.random.default_rng(0)
    luck, words, truth = rng.random(100), rng.integers(5, 50, 100), rng.integers(2, size=100)
    right, likelihoods = luck < skill, -words * (1 + luck) / skill
    chosen, per_word = np.where(right, truth, 1 - truth), likelihoods.sum() / words.sum()
    pairs, texts = np.c_[truth, chosen].tolist(), np.c_[likelihoods, words].tolist()
    items = [[bool(each), True][: 1 + i % 2] for i, each in enumerate(right)]
    chances = np.where(chosen[:, None] == [0, 1], 0.75, 0.25)
    printed = [[int(t), str(p)] for t, p in zip(truth, chances, strict=True)]
    function = {"metric": "def pass_at_k(): ...", "aggregation": "mean", "higher_is_better": True}
    return {
        "text": task([str(each) for each in right], score=str(right.mean())),
        "quoted": task([str(each) for each in luck * skill], score=luck.mean() * skill),
        "nanmean": task([*(luck * skill), math.nan], "rouge", "nanmean", luck.mean() * skill),
        "percent": task(list(100 * luck * skill), "bleu_max"),
        "median": task(list(luck + skill), "m", "median", np.sort(luck)[50] + skill),
        "function": task(list(1.0 * right), "pass@1", metric_list=[function]),
        "items": task(items, "inst", "def agg(items): ...", np.concatenate(items).mean()),
        "perplexity": task(
            list(likelihoods / words),
            "p",
            "perplexity",
            np.exp(-np.mean(likelihoods / words)),
            False,
        ),
        "words": task(
            texts,
            "word_perplexity",
            score=np.exp(-per_word),
            metric_list=[{"metric": "word_perplexity"}],
        ),
        "bits": task(texts, "b", "bits_per_byte", -per_word / math.log(2), False),
        "brier": task(
            printed, "b", "brier_score", 2 * theirs.brier_score_loss(truth, chances[:, 1]), False
        ),
        "f1": task(pairs, "f1", "f1", theirs.f1_score(truth, chosen)),
        "mcc": task(pairs, "mcc", "matthews_corrcoef", theirs.matthews_corrcoef(truth, chosen)),
        "macro": task(
            pairs, "f1", "def own(): ...", theirs.f1_score(truth, chosen, average="macro")
        ),
    }


@pytest.mark.parametrize("name", logged(0.9))
def test_each_kind_of_metric_is_paired_and_gated(name):
    old, new = logged(0.9)[name], logged(0.4)[name]
    found = compared(old, new)
    worst = found.groups[0]
    assert found.refused and (worst["value"], worst["verdict"]) == ("own", "worse")
    for side, each in (("old", old), ("new", new)):
        assert worst[side] == approx(float(*each["results"].values()))
    assert not compared(new, old).refused and not compared(old, old).refused


def options(*likelihoods):
    return {"filtered_resps": [[each, "False"] for each in likelihoods]}


USUAL = {"row": options("-1.5", "-2.5") | {"prompt_hash": "a"}, "generation_kwargs": {"top_k": 1}}


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        (None, "lacks this task"),
        (right_on(80) | {"samples": []}, "no line"),
        (right_on(80, metric="acc_norm"), "lacks this score"),
        (right_on(80, score=math.nan), "not a finite number"),
        (right_on(80, score="N/A"), "not a finite number"),
        (right_on(80, score=0.1), "disagree"),
        (task([[1, 0]] * 100, score=0.8), "not clear"),
        (task([100.0 * (i < 10) for i in range(100)]), "another scale"),
        (task([1.0] * 80 + [math.nan] * 20, how="nanmean", score=1), "no score for 20"),
        (right_on(100, row=options("nan", "-2.5")), "not finite on 100"),
        (right_on(100, row=options("-inf", "-inf")), "not finite on 100"),
        (right_on(100, row=options("0.0", "0.0")), "equally likely"),
        (right_on(80, row={"prompt_hash": "b"}), "different prompts"),
        (right_on(80, generation_kwargs={"top_k": 1, "max_gen_toks": 9}), "max_gen_toks"),
        (right_on(80, higher=False), "higher_is_better"),
    ],
)
def test_what_cannot_be_checked_is_named_and_refused_unless_it_is_ignored(new, reason):
    found = compared(right_on(80, **USUAL), new)
    assert found.refused and found.to_dict()["unchecked"] == ["own (acc)"]
    assert any("own (acc)" in each and reason in each for each in found.warnings)
    assert not unfading.compare("old", "new").refused
    assert not unfading.compare("old", "new", max_drop=0, ignore="own").refused


def test_ignore_takes_settings_and_patterns_and_refuses_unknown_names(cli):
    compared(
        right_on(80, **USUAL),
        right_on(80, row={"prompt_hash": "b"}, generation_kwargs={"top_k": 2}),
    )
    gate = "compare old new --max-drop 0.02"
    refused = cli(gate, "--ignore prompts")
    assert refused.status == 3 and "top_k (1, then 2)" in refused.err
    for names in ("prompts,top_k", "ow*", "own:acc"):
        assert cli(gate, "--ignore", names).status == 0
    assert cli(gate, "--ignore onw").is_refusal("Did you mean 'own'")
    assert cli(gate, "--ignore acc").is_refusal("nothing to compare")


def test_a_score_over_the_corpus_passes_only_if_it_did_not_fall():
    def scored(metric, score):
        return task([["truth", "output"]] * 50, metric, metric, score)

    assert compared(scored("bleu", 30), scored("bleu", 20)).refused
    assert not compared(scored("bleu", 30), scored("bleu", 31)).refused
    assert compared(scored("ter", 30), scored("ter", 40)).refused
    assert compared(scored("bleu", 30), scored("bleu", 30), metric="acc").refused


def test_the_line_of_all_rows_takes_no_metric_for_its_score():
    def both(plain, normed):
        a, b = right_on(plain), right_on(normed, metric="acc_norm")
        rows = [one | other for one, other in zip(a["samples"], b["samples"], strict=True)]
        return {"results": a["results"] | b["results"], "configs": {}, "samples": rows}

    overall = compared(both(80, 60), both(60, 80)).overall
    assert (overall["rows"], overall["old"], overall["new"]) == approx((200, 0.7, 0.7))
    assert overall["right_to_wrong"] == 20


def test_a_folder_must_hold_one_model():
    for date, revision in ((DATE, "a"), (f"{DATE}5", "b")):
        run = {"config": {"model_args": f"pretrained=m,revision={revision}"}, "model_name": "m"}
        save("new", report_of({revision: right_on(80)}) | run, date)
    with pytest.raises(InputError, match=r"several models.*revision=a.*revision=b"):
        unfading.compare("new", "new")


def test_the_saved_output_of_simple_evaluate_is_a_run():
    for name, count in (("old", 80), ("new", 10)):
        report = report_of({"piqa": right_on(count)})
        report["samples"]["piqa"][0]["doc_id"] = "0"
        Path(f"{name}.json").write_text(json.dumps(report, sort_keys=True, indent=1))
    assert unfading.compare("old.json", "new.json").overall["change"] == approx(-0.7)


def test_in_old_logs_a_task_does_not_take_the_samples_of_a_longer_name():
    report = report_of({"kobest_copa": right_on(60), "copa": right_on(80)})
    Path("run").mkdir()
    for name, rows in report.pop("samples").items():
        Path(f"run/pretrained__m_{name}.jsonl").write_text(json.dumps(rows, indent=2))
    Path("run/results.json").write_text(json.dumps(report))
    found = {each["value"]: each["old"] for each in unfading.compare("run", "run").groups}
    assert found == approx({"kobest_copa": 0.6, "copa": 0.8})


def damage(report, rng):
    """One task: dropped, renamed, with values of another type, or with ruined scores."""
    name = rng.choice(sorted(report["samples"]))
    scores, rows = report["results"][name], report["samples"][name]
    key = max((each for each in scores if "," in each and "_stderr" not in each), key=scores.get)
    metric, filter = key.split(",")
    own = [row for row in rows if row["filter"] == filter]
    some = rng.sample(own, rng.choice([1, 20, len(own)]))
    junk = rng.choice([None, "N/A", math.nan, math.inf, [0, 1], {"a": 1}, "", -7])
    kind = rng.randrange(12)
    if kind == 0:
        del report[rng.choice(["results", "samples"])][name]
    elif kind == 1:
        for part in rng.sample(["results", "samples"], rng.choice([1, 2])):
            report[part][f"{name}_v2"] = report[part].pop(name)
    elif kind == 2:
        scores[rng.choice([f"{metric},other", f"other,{filter}", metric])] = scores.pop(key)
    elif kind == 3:
        report["results"][name] = rng.choice([junk, scores | {key: junk}])
    elif kind == 4:
        for row in some:
            row[metric] = junk
    elif kind == 5:
        field = rng.choice([metric, "doc_id", "filter"])
        for row in some:
            row[f"{field}_v2"] = row[field]
            row[field] = "other"
    elif kind == 6:
        report["samples"][name] = rng.choice([rows[: rng.randrange(len(rows))], rows + some])
    elif kind == 7:
        for row in some:
            row |= options("nan", "nan") | {metric: 1.0}
        scores[key] = np.mean([row[metric] for row in own])
    elif kind == 8:
        scores[key] *= rng.uniform(0, 0.5)
    else:
        kept, spelled = rng.uniform(0, 0.5), rng.choice([float, int, bool, str, lambda v: [v]])
        values = [row[metric] * (rng.random() < kept) for row in own]
        for row, value in zip(own, values, strict=True):
            row[metric] = spelled(value)
        if kind > 9:
            scores[key] = np.mean(values)
    return name


@pytest.mark.parametrize("seed", range(6))
def test_the_gate_never_passes_a_real_log_with_one_damaged_task(data, cli, seed):
    old, rng = data / "lm-eval/smollm2/HuggingFaceTB__SmolLM2-135M", random.Random(seed)
    report = json.loads(next(old.glob("results_*")).read_text())
    report["samples"] = {
        name: [
            json.loads(line)
            for line in next(old.glob(f"samples_{name}_2*")).read_text().splitlines()
        ]
        for name in report["configs"]
    }
    save("sound", report)
    assert cli("compare", old, "sound --max-drop 0.05").status == 0
    for trial in range(15):
        damaged = json.loads(json.dumps(report))
        name = damage(damaged, rng)
        save(f"damaged{trial}", damaged)
        outcome = cli("compare", old, f"damaged{trial} --max-drop 0.05")
        assert outcome.status == 3 and name in outcome.err, (trial, outcome.err)


def with_groups(report, groups):
    """`groups` gives each its members and its score."""
    scores = {name: {"acc,none": score} for name, (_, score) in groups.items()}
    members = {name: own for name, (own, _) in groups.items()}
    return report | {"results": report["results"] | scores, "group_subtasks": members}


def save_subjects(groups_at):
    """Twelve subjects that each lose six questions, which is too few to tell from chance."""
    for folder, count in (("old", 70), ("new", 64)):
        subjects = {f"s{i}": right_on(count - 2 * i) for i in range(12)}
        save(folder, with_groups(report_of(subjects), groups_at(count / 100)))


def group_line(name, **settings):
    found = unfading.compare("old", "new", max_drop=0.02, **settings)
    return next(each for each in found.groups if each["value"] == name)


SUBJECTS = [f"s{i}" for i in range(12)]


def test_a_group_is_judged_on_the_tasks_that_are_not_ignored():
    save_subjects(lambda best: {"suite": (SUBJECTS, best - 0.11)})
    line = group_line("suite", ignore="s0")
    assert (line["verdict"], line["rows"], line["old"]) == ("worse", 1100, approx(0.58))


def test_a_group_may_be_the_mean_of_its_inner_groups():
    save_subjects(
        lambda best: {
            "suite": (["few", "many"], best - 0.07),
            "few": (SUBJECTS[:2], best - 0.01),
            "many": (SUBJECTS[2:], best - 0.13),
        }
    )
    line = group_line("suite")
    assert (line["verdict"], line["rows"], line["old"]) == ("worse", 1200, approx(0.63))


def test_a_group_that_fell_and_cannot_be_paired_is_unchecked():
    save_subjects(lambda best: {"suite": (SUBJECTS, best - 0.2)})
    assert group_line("suite")["verdict"] == "unchecked"


@pytest.mark.parametrize(("template", "verdict"), [("own", "passed"), ("base", "unchecked")])
def test_only_another_chat_template_excuses_other_prompts(template, verdict):
    for folder, own in (("old", "base"), ("new", template)):
        report = report_of({"own": right_on(70, row={"prompt_hash": folder})})
        save(folder, report | {"chat_template": own})
    assert group_line("own")["verdict"] == verdict


def test_a_run_beside_a_folder_with_another_is_refused():
    compared(right_on(70), right_on(70))
    save("new/tuned", report_of({"own": right_on(10)}))
    with pytest.raises(InputError, match=r"holds a run, and so does .*tuned"):
        unfading.compare("old", "new")
