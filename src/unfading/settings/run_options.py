"""The options of a run, which are passed on whole.

The flags of `run` and `study`, the keys of a study file and the keyword arguments of
`unfading.run` all derive from this class.
"""

from dataclasses import dataclass, field, fields
from typing import Any, Self

from unfading.errors import InputError, unknown_name

RUN, STUDY, STUDY_FILE = "run", "study", "study file"


def _option(
    default: Any,
    offered_by: tuple[str, ...],
    help: str = "",
    metavar: str | None = None,
    flag: str | None = None,
    changes_results: bool = False,
) -> Any:
    about = {"offered_by": offered_by, "help": help, "metavar": metavar, "flag": flag}
    return field(default=default, metadata=about | {"changes_results": changes_results})


@dataclass(frozen=True)
class RunOptions:
    metrics: Any = _option(
        None,
        (RUN, STUDY_FILE),
        "Such as wape, auc or file.py::function. Repeat it for several; the first one ranks.",
        "NAME",
        flag="--metric",
    )
    score_every: int | None = _option(
        None, (RUN, STUDY_FILE), "Also score after every N steps.", "N", changes_results=True
    )
    device: str = _option(
        "auto", (RUN, STUDY_FILE), "auto, cpu, cuda, cuda:1 or mps.", "D", changes_results=True
    )
    threads: int = _option(
        1, (RUN, STUDY_FILE), "CPU threads for each run.", "N", changes_results=True
    )
    gpus_per_run: int = _option(0, (STUDY_FILE,))
    jobs: int | None = _option(
        None, (RUN, STUDY), "Local worker processes. Default: one for each core.", "N"
    )
    cluster: str | None = _option(None, (STUDY,), "A Dask scheduler to run on.", "ADDRESS")
    fresh: bool = _option(False, (RUN, STUDY), "Run again what is already stored.")
    save_predictions: bool = _option(
        False, (RUN, STUDY), "Write each run's predictions to DIR/predictions."
    )
    save_scores: bool = _option(
        False, (RUN, STUDY), "Save the predictions with a column of scores for each class."
    )
    save_models: bool = _option(False, (RUN, STUDY), "Write each final learner to DIR/models.")
    log: str | None = _option(
        None, (RUN, STUDY), "Log losses and scores to DIR/logs.", "tensorboard"
    )

    def __post_init__(self) -> None:
        if not _is_count(self.threads) or not (self.jobs is None or _is_count(self.jobs)):
            raise InputError("The numbers of jobs and of threads must be at least 1.")
        if not (self.score_every is None or _is_count(self.score_every)):
            raise InputError(
                "Scoring every so many steps needs a whole number from 1, not "
                f"{self.score_every!r}."
            )
        if self.gpus_per_run not in (0, 1):
            raise InputError(f"gpus_per_run is 0 or 1, not {self.gpus_per_run!r}.")
        if self.log not in (None, "tensorboard"):
            raise unknown_name("log", str(self.log), ["tensorboard"])

    @classmethod
    def of(cls, **given: Any) -> Self:
        names = [each.name for each in fields(cls)]
        for name in given:
            if name not in names:
                raise unknown_name("option", name, names)
        return cls(**given)

    @classmethod
    def names(cls, place: str) -> list[str]:
        return [each.name for each in fields(cls) if place in each.metadata["offered_by"]]

    def that_change_results(self) -> dict[str, Any]:
        """A stored run is reused only if these are the same."""
        chosen = [each.name for each in fields(self) if each.metadata["changes_results"]]
        return {name: getattr(self, name) for name in chosen}


def _is_count(value: Any) -> bool:
    return hasattr(value, "__index__") and value >= 1
