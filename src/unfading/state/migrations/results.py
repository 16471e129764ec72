"""Earlier results, and earlier states of the Evaluator and its scoreboards."""

from unfading.state.migrations.stored import Stored, Upgrade


def _evaluator_2(saved: Stored) -> None:
    saved.setdefault("metric_curves", {})


def _evaluator_3(saved: Stored) -> None:
    saved.setdefault("anytime", [])


def _evaluator_4(saved: Stored) -> None:
    saved["next_curves"] = {}  # the earlier tasks went without, so these stay undefined
    saved["saved_scores"] = {}


def _label_scoreboard_2(saved: Stored) -> None:
    saved["ahead"] = None  # the earlier tasks went without, so `next` stays undefined


def kind_of_result(score: str) -> str:
    """A result of format 1 did not tell one class a row from sets of labels."""
    return "numbers" if score == "r2" else "labels"


def with_one_code_a_method(results: Stored) -> list[Stored]:
    """Before 0.4.0, a learner's fingerprint could differ between the seeds of one command."""
    first: dict[object, str] = {}
    for run in results["runs"] if "experiments" in results else ():
        known = run.get("provenance", {})
        if "code" in known and "results_version" not in known:
            known["code"] = first.setdefault((run["stream_label"], run["label"]), known["code"])
    return list(results["runs"])


STATE_UPGRADES: dict[str, list[Upgrade]] = {
    "Evaluator": [_evaluator_2, _evaluator_3, _evaluator_4],
    "LabelScoreboard": [_label_scoreboard_2],
}
