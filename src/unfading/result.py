"""What one run measured: one learner, one stream, one seed."""

import json
from dataclasses import dataclass, field, fields
from typing import Any, Self

from unfading.errors import InputError
from unfading.state.migrations.results import kind_of_result

FORMAT = 1  # of results; state files have a number of their own
# Raise this with any change that can move a score or add one. Stored runs are then made again.
# tests/study/test_results_version.py ties it to some scores.
RESULTS_VERSION = 1
Row = list[float | None]


@dataclass(frozen=True)
class Result:
    """The fields of one entry of results.json. What is undefined is None, never NaN."""

    stream: str
    method: str
    seed: int
    stream_seed: int
    label: str
    upper_bound: bool = False
    pretrained: bool = False
    status: str = "ok"
    error: str | None = None
    stream_label: str = ""
    stream_settings: dict[str, Any] = field(default_factory=dict)
    method_settings: dict[str, Any] = field(default_factory=dict)
    tasks: list[str] = field(default_factory=list)
    score: str = "r2"
    matrix: list[Row] = field(default_factory=list, repr=False)
    baseline: Row | None = None
    curve: Row = field(default_factory=list)
    metrics: dict[str, float | None] = field(default_factory=dict)
    label_scores: dict[str, Any] = field(default_factory=dict, repr=False)
    cost: dict[str, float | None] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)
    diagnostics: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    kind: str = ""  # numbers, class or labels
    metric_curves: dict[str, Row] = field(default_factory=dict)  # of the chosen metrics
    anytime: list[Row] = field(default_factory=list, repr=False)  # steps, each with its score
    setting_sources: dict[str, str] = field(default_factory=dict, repr=False)  # of method_settings
    # Those of --metric, in order, each with its title, definition and direction (1, -1 or 0).
    chosen_metrics: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not self.kind:
            object.__setattr__(self, "kind", kind_of_result(self.score))

    @property
    def code_versions(self) -> dict[str, Any]:
        """Of each piece of code behind it, as far as that was recorded."""
        known = self.provenance
        versions = {
            "method": known.get("code"),
            "unfading": known.get("results_version", known.get("version")),
        }
        versions |= {f"metric {name}": each for name, each in known.get("metric_code", {}).items()}
        return {name: each for name, each in versions.items() if each is not None}

    def to_dict(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})


@dataclass(frozen=True)
class Results:
    """Runs, with what is known of how they came about: `title`, `command`, `tuning`."""

    runs: list[Result]
    about: dict[str, Any] = field(default_factory=dict)

    def to_json(self) -> str:
        runs = [run.to_dict() for run in self.runs]
        return json.dumps({"format": FORMAT, **self.about, "runs": runs}, allow_nan=False)


def references_of(results: Results) -> list[dict[str, Any]]:
    """Figures from papers. Each entry has its `streams`, and `published` or `quoted` figures."""
    found = list(results.about.get("references", ()))
    for outline in results.about.get("experiments", ()):
        if outline.get("published") or outline.get("quoted"):
            wanted = ("streams", "published", "source", "quoted", "departure")
            entry = {key: outline[key] for key in wanted if key in outline}
            found.append(entry | {"study": results.about.get("title", "")})
    return found


def check_format(stored: object, where: object, newest: int = FORMAT) -> None:
    number = stored.get("format") if isinstance(stored, dict) else None
    if not isinstance(number, int):
        raise InputError(f"{where} was not written by Unfading: it has no format number.")
    if number > newest:
        raise InputError(
            f"{where} is in format {number}, and this release reads up to {newest}. "
            "Upgrade Unfading."
        )
