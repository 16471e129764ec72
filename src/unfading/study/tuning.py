"""Choosing settings with Optuna, on validation rows only and with one budget for all methods."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

from unfading.errors import InputError, LearnerError, unknown_name
from unfading.metrics.chosen import check_direction, split_direction
from unfading.metrics.kinds import KINDS
from unfading.metrics.metric import HIGHER, LOWER, UNKNOWN, Metric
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
        for key, span in self.space.items():
            for value in span.choices if span.choices else (span.low, span.high):
                self._metric(self._job(runner, {key: value}, self.study.tuning_seeds[0]).header)

    def _metric(self, header: Result) -> Metric:
        """The study's tuning metric, or else the one that ranks by default."""
        asked = self.study.tuning_metric if self.study.tuning_metric else default_key(header)
        key, direction = split_direction(asked)
        valid = [*KINDS[header.kind].tunable, *chosen_summaries(header)]
        if key not in valid:
            raise unknown_name("tuning metric", key, valid)
        metric, said = metric_of(header, key), {direction}
        if self.study.minimize is not None:
            said.add(LOWER if self.study.minimize else HIGHER)
        if self.rank and split_direction(self.rank)[0] == key:
            said.add(split_direction(self.rank)[1])
        said.discard(UNKNOWN)
        if len(said) > 1:
            raise InputError(f"The study gives {key} both directions. Check minimize and rank.")
        if said:
            metric = replace(metric, direction=said.pop())
        check_direction(metric)
        return metric

    def run(self, runner: Runner) -> tuple[MethodChoice, dict[str, Any]]:
        """The method with the best settings, and the record of the search."""
        optuna = _optuna()
        trials: list[dict[str, Any]] = []
        sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=2 * TRIALS_IN_A_ROUND)
        header = self._job(runner, {}, self.study.tuning_seeds[0]).header
        metric = self._metric(header)
        sign = metric.direction
        search = optuna.create_study(direction="maximize", sampler=sampler)
        sizes = [len(span.choices) for span in self.space.values()]
        if math.prod(sizes) <= self.study.trials:  # a small grid is tried whole
            for numbers in itertools.product(*map(range, sizes)):
                search.enqueue_trial(dict(zip(self.space, numbers, strict=True)))
        defaults = dict(header.method_settings)
        if isinstance(defaults.get("parameters"), dict):  # of an estimator
            defaults |= defaults["parameters"]
        real = {key for key, value in defaults.items() if isinstance(value, float)}
        for start in range(0, self.study.trials, TRIALS_IN_A_ROUND):
            asked = [search.ask() for _ in range(min(TRIALS_IN_A_ROUND, self.study.trials - start))]
            candidates = [self._suggest(trial, real) for trial in asked]
            seeds = self.study.tuning_seeds
            jobs = [self._job(runner, each, seed) for seed in seeds for each in candidates]
            name = jobs[0].header.method
            results = runner.run(jobs, f"Tuning {name}, from trial {start + 1}")
            for i, (trial, settings) in enumerate(zip(asked, candidates, strict=True)):
                score = _mean_score(results[i :: len(asked)], metric)
                search.tell(trial, -math.inf if score is None else sign * score)
                trials.append({"settings": settings, "score": score})
        scored = [trial for trial in trials if trial["score"] is not None]
        if not scored:
            reason = results[0].error or f"{metric.name} is undefined"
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
