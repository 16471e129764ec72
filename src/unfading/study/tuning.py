"""Choosing settings with Optuna, on validation rows only and with one budget for all methods."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

from unfading.errors import InputError, LearnerError, unknown_name
from unfading.metrics.chosen import check_direction, split_direction
from unfading.metrics.kinds import KINDS
from unfading.metrics.metric import UNKNOWN, Metric
from unfading.metrics.ranking import default_key
from unfading.metrics.run_metrics import chosen_summaries, metric_of
from unfading.result import Result
from unfading.study.config import Range, Study
from unfading.study.jobs import Job, MethodChoice, StreamChoice
from unfading.study.runner import Runner

# Trials are asked for in rounds of a fixed size, so the choice is the same with any workers.
TRIALS_IN_A_ROUND = 4


@dataclass(frozen=True)
class Search:
    study: Study
    stream: StreamChoice
    method: MethodChoice
    space: dict[str, Range]
    rank: str | None  # of its experiment

    def check(self, runner: Runner) -> None:
        """Try both ends of every range before anything runs."""
        _optuna()
        for settings in extremes(self.space):
            self.metric(self._job(runner, settings, self.study.tuning_seeds[0]).header)
        for seed in self.study.tuning_seeds:
            self._job(runner, self.default(runner), seed)

    def default(self, runner: Runner) -> dict[str, Any]:
        """The untuned values of the tuned settings. Empty if they cannot be written out."""
        untuned = self._job(runner, {}, self.study.tuning_seeds[0])
        known = _settings_of(untuned.header)
        values = {key: known[key] for key in self.space if key in known}
        try:
            is_same = self._job(runner, values, untuned.header.seed).key == untuned.key
        except InputError:  # such as an estimator's kernel, which a result only names
            return {}
        return values if is_same else {}

    def trial_count(self, runner: Runner) -> int:
        """The default is one of the study's trials, unless a grid needs them all."""
        others = [each for each in self._grid() if each != self.default(runner)]
        return max(self.study.trials, len(others) + 1, 2)

    def _grid(self) -> list[dict[str, Any]]:
        """Every combination of choices, if there are few enough to try them all."""
        choices = [span.choices for span in self.space.values()]
        if math.prod(map(len, choices)) > self.study.trials:
            return []
        return [dict(zip(self.space, each, strict=True)) for each in itertools.product(*choices)]

    def metric(self, header: Result) -> Metric:
        """The study's tuning metric, or else the one that ranks by default."""
        asked = self.study.tuning_metric if self.study.tuning_metric else default_key(header)
        key, direction = split_direction(asked)
        valid = [*KINDS[header.kind].tunable, *chosen_summaries(header)]
        if key not in valid:
            raise unknown_name("tuning metric", key, valid)
        metric, said = metric_of(header, key), {direction}
        if self.rank and split_direction(self.rank)[0] == key:
            said.add(split_direction(self.rank)[1])
        said.discard(UNKNOWN)
        if len(said) > 1:
            raise InputError(f"The study gives {key} both directions. Check [tuning] and rank.")
        if said:
            metric = replace(metric, direction=said.pop())
        check_direction(metric)
        return metric

    def run(self, runner: Runner) -> tuple[MethodChoice, dict[str, Any]]:
        """The method with the best settings, and the record of the search.

        The first trial is the default, which wins a tie.
        """
        optuna, seeds = _optuna(), self.study.tuning_seeds
        header = self._job(runner, {}, seeds[0]).header
        metric, name = self.metric(header), header.method
        sign = metric.direction
        sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=2 * TRIALS_IN_A_ROUND)
        search = optuna.create_study(direction="maximize", sampler=sampler)
        default = self.default(runner)
        for each in (each for each in self._grid() if each != default):
            search.enqueue_trial({key: self.space[key].choices.index(each[key]) for key in each})
        real = {key for key, value in _settings_of(header).items() if isinstance(value, float)}
        trials = self._try(runner, [default], metric, f"Tuning {name}, with its default")
        total = self.trial_count(runner)
        while len(trials) < total:
            asked = [search.ask() for _ in range(min(TRIALS_IN_A_ROUND, total - len(trials)))]
            candidates = [self._suggest(trial, real) for trial in asked]
            what = f"Tuning {name}, from trial {len(trials) + 1}"
            for trial, tried in zip(
                asked, self._try(runner, candidates, metric, what), strict=True
            ):
                search.tell(trial, -math.inf if tried["score"] is None else sign * tried["score"])
                trials.append(tried)
        scored = [trial for trial in trials if trial["score"] is not None]
        if not scored:
            reason = trials[-1].get("error", f"{metric.name} is undefined")
            raise LearnerError(f"Every trial in tuning {name} failed: {reason}")
        best = max(scored, key=lambda trial: sign * trial["score"])
        record = {
            "method": name,
            "stream": self.stream.label(self.stream.build(seeds[0])),
            "seeds": list(seeds),
            "metric": metric.name,
            "optuna": optuna.__version__,  # its releases propose different trials
            "chosen": best["settings"],
            "trials": trials,
        }
        return replace(self.method, settings=self.method.settings | best["settings"]), record

    def _try(
        self, runner: Runner, candidates: list[dict[str, Any]], metric: Metric, what: str
    ) -> list[dict[str, Any]]:
        seeds = self.study.tuning_seeds
        jobs = [self._job(runner, each, seed) for seed in seeds for each in candidates]
        results = runner.run(jobs, what)
        if all(run.status == "ok" and metric.name not in run.metrics for run in results):
            raise InputError(
                f"{results[0].method} has no {metric.name} on {results[0].stream}, so it cannot "
                "be tuned by that."
            )
        trials: list[dict[str, Any]] = []
        for i, settings in enumerate(candidates):
            own = results[i :: len(candidates)]
            trials.append({"settings": settings, "score": _mean_score(own, metric)})
            if errors := [run.error for run in own if run.error]:
                trials[-1]["error"] = errors[0]
        return trials

    def _suggest(self, trial: Any, real: set[str]) -> dict[str, Any]:
        settings = {}
        for key, span in self.space.items():
            if span.choices:
                number = trial.suggest_categorical(key, range(len(span.choices)))
                settings[key] = span.choices[number]
            elif isinstance(span.low, int) and isinstance(span.high, int) and key not in real:
                settings[key] = trial.suggest_int(key, span.low, span.high, log=span.log)
            else:
                assert span.low is not None and span.high is not None
                drawn = trial.suggest_float(key, span.low, span.high, log=span.log)
                settings[key] = min(max(float(f"{drawn:.3g}"), span.low), span.high)
        return settings

    def _job(self, runner: Runner, settings: dict[str, Any], seed: int) -> Job:
        stream = replace(self.stream, settings=self.stream.settings | {"split": "validation"})
        method = replace(self.method, settings=self.method.settings | settings, title="")
        return runner.maker.make(stream, method, seed, is_trial=True)


def extremes(space: dict[str, Range]) -> list[dict[str, Any]]:
    """Each choice, and each end of a range, by itself."""
    return [
        {key: value}
        for key, span in space.items()
        for value in (span.choices if span.choices else (span.low, span.high))
    ]


def _settings_of(header: Result) -> dict[str, Any]:
    """An estimator's parameters are given as settings too."""
    parameters = header.method_settings.get("parameters")
    return header.method_settings | (parameters if isinstance(parameters, dict) else {})


def _mean_score(results: list[Result], metric: Metric) -> float | None:
    scores = [result.metrics.get(metric.name) for result in results]
    defined = [score for score in scores if score is not None]
    return sum(defined) / len(defined) if len(defined) == len(scores) else None


def _optuna() -> Any:
    try:
        import optuna
    except ImportError:
        raise InputError("Tuning needs the extra 'tune': pip install optuna.") from None
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna
