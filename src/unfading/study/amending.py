"""What a command changes in a study: its methods, its seeds and its streams' settings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from unfading.errors import unknown_name
from unfading.settings.base import spell
from unfading.study.config import Experiment, Study, with_recipe
from unfading.study.jobs import MethodChoice, StreamChoice


def amended(
    study: Study, methods: list[MethodChoice], seeds: list[int] | None, rank: str | None
) -> Study:
    """With more methods in every experiment, and other seeds or another rank."""
    parts = [
        replace(
            each,
            methods=each.methods + [with_recipe(method, each.recipe) for method in methods],
            seeds=seeds or each.seeds,
            rank=rank or each.rank,
        )
        for each in study.experiments
    ]
    return replace(study, experiments=[each for each in parts if each.methods])


def on_other_streams(study: Study, settings: dict[str, Any]) -> Study:
    """With these settings in every stream. The runs then depart from the study's protocol."""
    if not settings:
        return study

    def changed(stream: StreamChoice) -> StreamChoice:
        title = f"{stream.title}:{spell(settings)}" if stream.title else ""
        return StreamChoice(stream.source, stream.settings | settings, title)

    parts = [
        replace(each, streams=[*map(changed, each.streams)], departure=settings)
        for each in study.experiments
    ]
    return replace(study, experiments=parts)


def with_only(study: Study, names: Sequence[str], added: Sequence[MethodChoice]) -> Study:
    """Without the other methods, whose published figures become quoted rows."""
    methods = [*(method for each in study.experiments for method in each.methods), *added]
    names_of = {method: method.names() for method in methods}
    known = dict.fromkeys(name for each in names_of.values() for name in each)
    for name in names:
        if name not in known:
            raise unknown_name("method", name, known, " in this study")
    wanted = {method for method in methods if set(names_of[method]) & set(names)}
    parts = [_with_only(each, wanted, study.title, added) for each in study.experiments]
    return replace(study, experiments=parts)


def _with_only(
    experiment: Experiment, wanted: set[MethodChoice], title: str, added: Sequence[MethodChoice]
) -> Experiment:
    inherits = {heir: tuned for heir, tuned in experiment.inherits.items() if heir in wanted}
    kept = [each for each in experiment.methods if each in wanted or each in inherits.values()]
    quoted = [
        {
            "label": method.names()[0],
            "source": experiment.source if experiment.source else title,
            "figures": figures,
            "upper_bound": method.build().privilege is not None,
        }
        for method, figures in experiment.published.items()
        if method not in kept
    ]
    has_baseline = any(experiment.baseline in each.names() for each in (*kept, *added))
    return replace(
        experiment,
        methods=kept,
        baseline=experiment.baseline if has_baseline else None,
        spaces={each: space for each, space in experiment.spaces.items() if each in kept},
        published={each: own for each, own in experiment.published.items() if each in kept},
        inherits=inherits,
        quoted=[*quoted, *experiment.quoted],
    )
