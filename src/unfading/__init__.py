"""Measure what a model forgets as it learns task after task."""

from typing import TYPE_CHECKING

from unfading.errors import InputError, LearnerError, UnfadingError
from unfading.lazy import lazy_exports

if TYPE_CHECKING:
    from unfading import learners, metrics, streams
    from unfading.contract import Learner, Lesson, Spec
    from unfading.evaluation.checks import check_learner
    from unfading.evaluation.evaluate import evaluate
    from unfading.evaluation.prediction_files.scoring import score_predictions
    from unfading.models.predicting import predict
    from unfading.models.updating import learn
    from unfading.report.page import write_report
    from unfading.result import Result, Results
    from unfading.store.checkpoint import Checkpoint
    from unfading.store.results import load_results, save_results
    from unfading.streams.stream import Stream
    from unfading.study.run import run, run_study

__version__ = "0.1.0"
__all__ = [
    "Checkpoint", "InputError", "Learner", "LearnerError", "Lesson", "Result", "Results", "Spec",
    "Stream", "UnfadingError", "check_learner", "evaluate", "learn", "learners", "load_results",
    "metrics", "predict", "run", "run_study", "save_results", "score_predictions", "streams",
    "write_report",
]  # fmt: skip
__getattr__ = lazy_exports(
    __name__,
    dict.fromkeys(["learners", "metrics", "streams"], "")
    | dict.fromkeys(["Learner", "Lesson", "Spec"], ".contract")
    | dict.fromkeys(["Result", "Results"], ".result")
    | dict.fromkeys(["load_results", "save_results"], ".store.results")
    | dict.fromkeys(["run", "run_study"], ".study.run")
    | {
        "Checkpoint": ".store.checkpoint",
        "Stream": ".streams.stream",
        "check_learner": ".evaluation.checks",
        "evaluate": ".evaluation.evaluate",
        "learn": ".models.updating",
        "predict": ".models.predicting",
        "score_predictions": ".evaluation.prediction_files.scoring",
        "write_report": ".report.page",
    },
)
