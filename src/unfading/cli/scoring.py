"""The command that scores a file of predictions: score."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from unfading.cli import options
from unfading.cli.reports import write_report_into
from unfading.cli.users_code import printing_to_stderr
from unfading.errors import InputError


@options.with_flags(*options.PREDICTIONS, "stage", "task_id", "data")
def score(
    settings: dict[str, Any],
    file: Annotated[str, Argument(metavar="FILE", help="A table of truths and predictions.")],
    metric: options.Metric = None,
    as_json: options.Json = False,
    out: Annotated[
        str | None, Option(metavar="DIR", help="Also write results.json and a report here.")
    ] = None,
    stream: Annotated[
        str | None,
        Option(
            metavar="NAME", help="Take the truth from this stream; FILE has stage, id and pred."
        ),
    ] = None,
    seeds: Annotated[str | None, Option(metavar="N", help="The stream's seed. Default: 0.")] = None,
) -> None:
    """Score predictions that any other program made."""
    if out:
        _check_folder(out)
    with printing_to_stderr():
        scores = _scores(file, settings, metric, stream, seeds) | {"label": Path(file).stem}
    if as_json:
        print(json.dumps(scores, allow_nan=False))
    if not as_json or scores["warnings"]:
        from unfading.report.terminal import show_scores

        show_scores(scores, only_warnings=as_json)
    if out:
        from unfading.result import Results
        from unfading.store.results import save_results, scores_as_run

        command = shlex.join(["unfading", *sys.argv[1:]])
        results = Results([scores_as_run(scores, "")], {"command": command})
        save_results(results, out)
        write_report_into(results, Path(out))


def _check_folder(out: str) -> None:
    from unfading.report.folder import check_report_folder
    from unfading.runtime.files import user_path
    from unfading.store.results import check_results_folder

    check_results_folder(user_path(out))
    check_report_folder(out)


def _scores(
    file: str, settings: dict[str, Any], metric: Any, stream: str | None, seeds: str | None
) -> dict[str, Any]:
    from unfading.scoring.scoring import ScoreSettings, score_predictions
    from unfading.settings.base import parse_seeds

    if not stream:
        if seeds or "data" in settings:
            raise InputError("--seeds and --data describe a stream, so they need --stream.")
        ScoreSettings.checked(settings, "score")
        return score_predictions(file, metric=metric, **settings)

    from unfading.study.jobs import StreamChoice, forget_streams

    seed, *others = parse_seeds(seeds if seeds else "0")
    if others:
        raise InputError("A file holds the predictions for one seed. Score each file apart.")
    of_file = ScoreSettings.model_fields.keys() - {"target", "kind", "hierarchy"}
    of_stream = {key: settings.pop(key) for key in list(settings) if key not in of_file}
    choice = StreamChoice(stream, of_stream)
    forget_streams()
    built = choice.build(seed)
    scores = score_predictions(file, stream=built, metric=metric, **settings)
    return scores | {"stream_label": choice.label(built)}
