"""Choosing settings with Optuna, on validation rows only and with one budget for all methods."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

from unfading.errors import InputError, LearnerError, unknown_name
from unfading.metrics.kinds import KINDS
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

    def check(self, runner: Runner) -> None:
        """Try both ends of every range before anything runs."""
        _optuna()
        metric = self.study.tuning_metric
        for key, span in self.space.items():
            for value in span.choices or (span.low, span.high):
                header = self._job(runner, {key: value}, self.study.tuning_seeds[0]).header
                own = [f"{part}{name}" for name in self.study.metrics for part in ("", "mean_")]
                if metric not in (valid := [*KINDS[header.kind].tunable, *own]):
                    raise unknown_name("tuning metric", metric, valid)

    def run(self, runner: Runner) -> tuple[MethodChoice, dict[str, Any]]:
        """The method with the best settings, and the record of the search."""
        optuna = _optuna()
        trials: list[dict[str, Any]] = []
        sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=2 * TRIALS_IN_A_ROUND)
        sign = -1 if self.study.minimize else 1
        search = optuna.create_study(direction="maximize", sampler=sampler)
        sizes = [len(span.choices) for span in self.space.values()]
        if math.prod(sizes) <= self.study.trials:  # a small grid is tried whole
            for numbers in itertools.product(*map(range, sizes)):
                search.enqueue_trial(dict(zip(self.space, numbers, strict=True)))
        defaults = self._job(runner, {}, self.study.tuning_seeds[0]).header.method_settings
        defaults = defaults | (defaults.get("parameters") or {})
        real = {key for key, value in defaults.items() if isinstance(value, float)}
        for start in range(0, self.study.trials, TRIALS_IN_A_ROUND):
            asked = [search.ask() for _ in range(min(TRIALS_IN_A_ROUND, self.study.trials - start))]
            candidates = [self._suggest(trial, real) for trial in asked]
            seeds = self.study.tuning_seeds
            jobs = [self._job(runner, each, seed) for seed in seeds for each in candidates]
            name = jobs[0].header.method
            results = runner.run(jobs, f"Tuning {name}, from trial {start + 1}")
            for i, (trial, settings) in enumerate(zip(asked, candidates, strict=True)):
                score = self._score(results[i :: len(asked)])
                search.tell(trial, -math.inf if score is None else sign * score)
                trials.append({"settings": settings, "score": score})
        scored = [trial for trial in trials if trial["score"] is not None]
        if not scored:
            reason = results[0].error or f"{self.study.tuning_metric} is undefined"
            raise LearnerError(f"Every trial in tuning {name} failed: {reason}")
        best = max(scored, key=lambda trial: sign * trial["score"])
        record = {
            "method": name,
            "stream": self.stream.label(self.stream.build(seeds[0])),
            "seeds": list(seeds),
            "metric": self.study.tuning_metric,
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
                drawn = trial.suggest_float(key, span.low, span.high, log=span.log)
                settings[key] = min(max(float(f"{drawn:.3g}"), span.low or 0), span.high or 0)
        return settings

    def _job(self, runner: Runner, settings: dict[str, Any], seed: int) -> Job:
        stream = replace(self.stream, settings=self.stream.settings | {"split": "validation"})
        method = MethodChoice(self.method.source, self.method.settings | settings)
        return runner.maker.make(stream, method, seed, keeps_files=False)

    def _score(self, results: list[Result]) -> float | None:
        scores = [result.metrics.get(self.study.tuning_metric) for result in results]
        return None if None in scores else sum(filter(None, scores)) / len(scores)


def _optuna() -> Any:
    try:
        import optuna
    except ImportError:
        raise InputError("Tuning needs the extra 'tune': pip install optuna.") from None
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna
