"""What the numbers say, in words."""

import re

from unfading.contract import Array
from unfading.data.text import count
from unfading.errors import some_of
from unfading.metrics.metric import UNKNOWN
from unfading.metrics.paired import MOST_SEEDS, seeds_needed
from unfading.metrics.ranking import default_key
from unfading.metrics.run_metrics import ALL_COSTS
from unfading.report.analysis import MethodComparison, Section
from unfading.report.like_runs import code_differences
from unfading.result import Result
from unfading.streams.registry import BENCHMARKS


def number(value: float | None, signed: bool = False) -> str:
    if value is None:
        return "n/a"
    sign = "+z" if signed else "z"
    return format(
        value, sign + (".3f" if abs(value) < 100 else ".0f" if abs(value) < 1e5 else ".1e")
    )


def figure(
    mean: float, deviation: float | None, signed: bool = False, percent: bool = False
) -> str:
    if percent:
        return " ± ".join(f"{100 * each:z.2f}" for each in (mean, deviation) if each is not None)
    if deviation is None:
        return number(mean, signed)
    return f"{number(mean, signed)} ± {number(deviation)}"


def spread(values: Array, signed: bool = False, percent: bool = False) -> str:
    """Mean ± standard deviation."""
    deviation = float(values.std(ddof=1)) if len(values) > 1 else None
    return figure(float(values.mean()), deviation, signed, percent) if len(values) else "n/a"


def size(count_of_bytes: float | None) -> str:
    if count_of_bytes is None:
        return "n/a"
    scale, unit = next(
        ((s, u) for s, u in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")) if count_of_bytes >= s),
        (1, "B"),
    )
    digits = 0 if count_of_bytes / scale >= 100 or scale == 1 else 1
    return f"{count_of_bytes / scale:.{digits}f} {unit}"


def mean_text(key: str, mean: float, percent: bool = False) -> str:
    """Of a metric or a cost, as a table for a paper prints it."""
    if key not in ALL_COSTS:
        return figure(mean, None, percent=percent)
    return size(mean) if key.endswith("_bytes") else f"{mean:,.{int(key == 'train_seconds')}f}"


def headline_name(section: Section) -> str:
    return section.title_of(section.headline)


def verdict(comparison: MethodComparison) -> str:
    difference = comparison.difference
    if difference.pairs == 1:
        return "one seed is too few for a confidence interval"
    if difference.interval is None:
        return "no interval, as nothing varied"
    if comparison.is_significant:
        return "statistically significant"
    needed = seeds_needed(difference, comparison.family)
    low, high = difference.interval
    why = f" once {comparison.family} comparisons are allowed for" if low * high > 0 else ""
    seeds = f"about {needed:,}" if needed else f"over {MOST_SEEDS:,}"
    return f"not significant{why}. A difference of this size needs {seeds} seeds in all"


def findings(section: Section) -> list[str]:
    continual = section.contenders(section.headline)
    bounds = [group for group in section.ranked if group not in continual]
    metric, key, found = headline_name(section), section.headline, []
    if not section.ranked:
        return [
            f"No run has a value of {metric}."
            if section.first_run.metrics
            else "No run gave a score."
        ]
    if len(continual) > 1:
        found.append(_best(section, key, "does best"))
    elif continual:
        found.append(f"{continual[0].label} reaches {metric} {spread(continual[0].values(key))}.")
    for comparison in section.comparisons:
        is_top_pair = [comparison.first, comparison.second] == continual[:2]
        if is_top_pair or (section.baseline and comparison.first in continual[:3]):
            found.append(_difference(comparison, metric))
    found += _deployment(section)
    changes = {group: bwt for group in continual if (bwt := group.mean("bwt")) is not None}
    if changes:
        worst = min(changes, key=lambda group: changes[group])
        for group in dict.fromkeys([next(iter(changes)), worst]):
            found.append(
                f"With {group.label}, an earlier task {'loses' if changes[group] < 0 else 'gains'} "
                f"{number(abs(changes[group]))} {section.kind.title} on average by the end."
            )
    if bounds:
        value = spread(bounds[0].values(key))
        found.append(f"The upper bound {bounds[0].label} reaches {metric} {value}.")
    return found


def _best(section: Section, key: str, verb: str) -> str:
    """Names any upper bound that is better, so that "best" never hides a row of the table."""
    best = section.best(key, section.contenders(key))
    best_of_all = section.best(key, [g for g in section.groups if g.mean(key) is not None])
    claim = f"{best.label} {verb}, with {section.title_of(key)} {spread(best.values(key))}."
    if best_of_all.mean(key) == best.mean(key):
        return claim
    return (
        f"Among the continual methods, {claim} {best_of_all.label} is better, but is an upper "
        "bound, because it gets extra rows or labels."
    )


def _difference(comparison: MethodComparison, metric: str) -> str:
    difference = comparison.difference
    relation = "ahead of" if difference.mean >= 0 else "behind"
    sentence = (
        f"{comparison.first.label} is {number(abs(difference.mean))} {relation} "
        f"{comparison.second.label}"
    )
    if difference.interval:
        low, high = difference.interval
        sentence += f" (95% interval {number(low)} to {number(high)})"
    return f"{sentence} in {metric}: {verdict(comparison)}."


def _deployment(section: Section) -> list[str]:
    """For a user's periods, the best on the past need not be the best on what comes."""
    past, ahead = past_and_next(section)
    contenders = section.contenders(ahead)
    if not (section.is_users_data and len(contenders) > 1):
        return []
    best = section.best(ahead, contenders)
    is_dated = all(re.search(r"\d", name) for name in section.first_run.tasks)
    title = section.kind.title if ahead == "next" else section.title_of(past)
    sentence = (
        f"For the next {'period' if is_dated else 'task'}, {best.label} is best, with {title} "
        f"{spread(best.values(ahead))}"
    )
    rows = best.mean("stored_rows")
    sentence += f" and {rows:,.0f} stored rows." if rows else "."
    if section.headline != ahead:
        return [f"{sentence} --rank {ahead} tests the differences."]
    if section.contenders(past):
        return [sentence, _best(section, past, "retains most")]
    return [sentence]


def past_and_next(section: Section) -> tuple[str, str]:
    """The keys of the ranking metric on the tasks so far, and on each next task."""
    name = section.headline.removeprefix("next_").removeprefix("mean_")
    for chosen in (name, default_key(section.first_run)):
        if (
            chosen in section.first_run.chosen_metrics
            and section.metric(f"next_{chosen}").direction
        ):
            return chosen, f"next_{chosen}"
    return "acc", "next"


def caveats(section: Section) -> list[str]:
    run, seeds, notes = section.first_run, len(section.seeds), []
    has_next = any(key.startswith("next") for key in (section.headline, *shown_metrics(section)))
    if seeds > 1:
        if section.data_versions == 1:
            varied = "only the learner's randomness, and not the data or the task order"
        else:
            varied = "both the data and the learner's randomness"
        notes.append(f"Mean ± standard deviation over {seeds} seeds. A seed changes {varied}.")
        if 1 < section.data_versions < seeds:
            notes.append(
                f"They give {section.data_versions} distinct streams; comparisons average the "
                "repeats of each first."
            )
    if "task" in run.stream_settings:  # a user's table
        notes.append(f"The tasks ran in the order {some_of(run.tasks, 12)}.")
        roles = {"naive": "trains on the newest data alone", "joint": "trains on all data so far"}
        notes += [f"{g.label} {roles[g.label]}." for g in section.groups if g.label in roles]
    if has_next:
        notes.append("next is the score on each task just before it was learned.")
    if run.chosen_metrics and section.kind.name == "numbers":
        notes.append("Only the columns that name your metric use it. The other scores are R².")
    if len(section.ranked) > 2 and seeds > 1 and not section.baseline:
        notes.append("The report compares all pairs; --baseline METHOD compares each with one.")
    if any(group.upper_bound for group in section.groups):
        notes.append(
            "† An upper bound for methods with the same model. It gets extra rows or labels, such "
            "as all past rows."
        )
        if has_next:
            notes[-1] += " It is ranked only in the columns that say next."
    trainers = {run.provenance.get("trainer") for group in section.groups for run in group.ok}
    if {"fused", "torch"} <= trainers:
        fused = [g.label for g in section.ranked if g.ok[0].provenance.get("trainer") == "fused"]
        notes.append(
            f"The seconds are not comparable: {some_of(fused)} ran on the compiled trainer, and "
            "other methods on PyTorch. trainer=torch puts a method on PyTorch."
        )
    for name, about in run.chosen_metrics.items():
        if about["direction"] == UNKNOWN and name != section.headline:
            notes.append(f"{name} does not rank, as its direction is unclear. Add :low or :high.")
    if pretrained := [group.label for group in section.groups if group.runs[0].pretrained]:
        whose = "all methods" if len(pretrained) == len(section.groups) else some_of(pretrained)
        notes.append(
            f"With a pretrained backbone, the scores of {whose} are not comparable with those of "
            "training from scratch."
        )
    counts = {group.label: group.mean("trainable_weights") for group in section.groups}
    if trained := [f"{label} {n:,.0f}" for label, n in counts.items() if n is not None]:
        notes.append(f"Trainable weights: {some_of(trained, 12)}.")
    if run.stream in BENCHMARKS:
        notes += BENCHMARKS[run.stream].caveats(run)
    notes += limits(section)
    continual = [group for group in section.ranked if not group.upper_bound]
    costs = (("steps", "steps"), ("stored_rows", "stored rows"))
    if unequal := [
        name for key, name in costs if len({group.mean(key) for group in continual}) > 1
    ]:
        notes.append(f"The methods have different numbers of {' and of '.join(unequal)}.")
    return notes


def limits(section: Section) -> list[str]:
    """The caveats that even a table for a paper must carry."""
    notes = []
    if section.rows_per_class:
        notes.append(
            f"{section.stream} was shrunk to {count(section.rows_per_class, 'row')} of each class, "
            "so its scores are only a trial."
        )
    elif section.departure:
        notes.append(f"{section.stream} departs from its study's protocol: {section.departure}.")
    if section.first_run.stream_settings.get("split") == "validation":
        notes.append(f"The scores on {section.stream} are on validation rows, not test rows.")
    first_runs: dict[str, list[Result]] = {}
    for group in section.groups:
        first_runs.setdefault(group.runs[0].label, []).append(group.runs[0])
    for label, runs in first_runs.items():
        if changed := dict.fromkeys(name for each in code_differences(runs) for name in each):
            whose = "Unfading" if "unfading" in changed else f"the {next(iter(changed))}"
            notes.append(f"{label} ran with different versions of {whose}, so each has a row.")
    return notes


def shown_metrics(section: Section, brief: bool = False) -> list[str]:
    """Beside the one that ranks. FWT speaks of an untrained model, which no user would deploy."""
    kind, own = section.kind, list(section.first_run.metric_curves)
    shortlist = kind.brief_for_users if section.is_users_data else kind.brief
    hidden = "fwt" if section.is_users_data else "next"
    wanted = ["anytime", *shortlist] if brief else [key for key in kind.columns if key != hidden]
    if not brief:
        wanted += ["superclass_pw_js", "subclass_pw_js"]
    ahead = [f"next_{name}" for name in own] if section.is_users_data else []
    return [
        key
        for key in dict.fromkeys([*ahead[:1], "acc", *own, *ahead, *wanted])
        if key != section.headline and any(len(group.values(key)) for group in section.groups)
    ]


def problems(section: Section) -> list[str]:
    """Failed runs, and each distinct warning once."""
    found = []
    for group in section.groups:
        seeds_by_error: dict[str | None, list[int]] = {}
        for run in (run for run in group.runs if run.status != "ok"):
            seeds_by_error.setdefault(run.error, []).append(run.seed)
        for error, seeds in list(seeds_by_error.items())[:5]:
            found.append(f"Failed: {group.label}, seed {some_of(seeds)}. {error}")
        if seeds_by_error and group.ok:
            found.append(
                f"The means of {group.label} cover only the {count(len(group.ok), 'run')} "
                "that finished."
            )
    warnings = dict.fromkeys(
        warning for group in section.groups for run in group.runs for warning in run.warnings
    )
    return found + [f"Warning: {warning}" for warning in list(warnings)[:20]]
