"""What got worse, as a table and in words."""

from collections.abc import Sequence

from unfading.data.text import count, markdown_text
from unfading.errors import some_of
from unfading.metrics.changes import Change
from unfading.report.findings import number
from unfading.report.tables import TextTable
from unfading.scoring.verdicts import Comparison, name_of

MOST_DRAWN, MOST_IN_MARKDOWN = 20, 50


def drawn_changes(comparison: Comparison) -> dict[str, Change]:
    first = [comparison.overall, *comparison.groups[:MOST_DRAWN]]
    return {name_of(each): each for each in first if each["change"] is not None}


def change_table(changes: Sequence[Change]) -> TextTable:
    has_rights = any(each["right_to_wrong"] is not None for each in changes)
    header = ["group", "rows", "old", "new", "change", "interval"]
    if has_rights:
        header.append("right to wrong")
    has_verdicts = any(_verdict(each) for each in changes)
    if has_verdicts:
        header.append("verdict")
    rows, records = [], []
    for each in changes:
        low, high = each["interval"] if each["interval"] else (None, None)
        name = name_of(each)
        if "metric" not in each and each.get("measure") != changes[0].get("measure"):
            name += f" ({each['measure']})"
        row = [name, f"{each['rows']:,}", number(each["old"]), number(each["new"])]
        row.append(number(each["change"], signed=True))
        row.append(f"{number(low, True)} to {number(high, True)}" if each["interval"] else "n/a")
        if has_rights:
            row.append("n/a" if each["right_to_wrong"] is None else f"{each['right_to_wrong']:,}")
        if has_verdicts:
            row.append(_verdict(each))
        rows.append(row)
        record = {key: value for key, value in each.items() if key != "interval"}
        records.append(record | {"low": low, "high": high})
    return TextTable(header, rows, records)


def _verdict(change: Change) -> str:
    if change["worse"]:
        return "worse"
    if change.get("unchecked"):
        return "unchecked"
    if change.get("is_paired") is False:
        return "not paired"
    excludes_zero = bool(change["interval"]) and change["interval"][0] * change["interval"][1] > 0
    return "better" if excludes_zero and change["drop"] < 0 else ""


def change_findings(comparison: Comparison) -> list[str]:
    def moved(each: Change) -> str:
        return f"from {number(each['old'])} to {number(each['new'])}"

    overall, groups = comparison.overall, comparison.groups
    found = []
    if overall["old"] is not None:
        found.append(f"On all rows, {comparison.title} went {moved(overall)}.")
    found += [f"{name} went {moved(each)}." for name, each in comparison.other_metrics.items()]
    if overall["right_to_wrong"] is not None:
        found.append(f"{count(overall['right_to_wrong'], 'row')} went from right to wrong.")
    if worse := [each for each in groups if each["worse"]]:
        found.append(
            f"Significantly worse: {len(worse):,} of {count(len(groups), 'group')}, most of all "
            f"{name_of(worse[0])}, {moved(worse[0])}."
        )
    elif overall["worse"]:
        found.append("That is significantly worse.")
    elif not any(each["interval"] for each in (overall, *groups)):
        found.append("There are too few paired rows to test whether anything is worse.")
    elif comparison.unchecked:
        found.append("Of what could be checked, nothing is significantly worse.")
    else:
        found.append("Nothing is significantly worse.")
    return found


def gate_verdict(comparison: Comparison) -> str | None:
    """None without a gate."""
    if comparison.max_drop is None:
        return None
    limit, reasons = f"--max-drop {comparison.max_drop:g}", []
    if broken := [name_of(each) for each in comparison.broken]:
        reasons.append(f"a significant fall is larger than {limit}, in {some_of(broken)}")
    if unchecked := [name_of(each) for each in comparison.unchecked]:
        reasons.append(f"{some_of(unchecked)} could not be checked")
    if not reasons:
        return f"Passed: no significant fall is larger than {limit}."
    can_ignore = any(each["by"] for each in comparison.unchecked)
    advice = " To leave something out on purpose, add --ignore NAME." if can_ignore else ""
    return f"Refused: {'; and '.join(reasons)}.{advice}"


def change_markdown(comparison: Comparison) -> str:
    """The verdict and the table, for a pull request."""
    changes, verdict = [comparison.overall, *comparison.groups], gate_verdict(comparison)
    parts = [f"**{markdown_text(verdict)}**"] if verdict else []
    parts.append(markdown_text(" ".join(change_findings(comparison))))
    parts.append("\n".join(f"- {markdown_text(each)}" for each in comparison.warnings))
    parts.append(change_table(changes[:MOST_IN_MARKDOWN]).markdown().rstrip())
    if len(changes) > MOST_IN_MARKDOWN:
        parts.append(f"{len(changes) - MOST_IN_MARKDOWN:,} more groups are in `--json`.")
    parts.append(markdown_text(change_note(comparison)))
    return "\n\n".join(filter(None, parts))


def change_note(comparison: Comparison) -> str:
    sentences = []
    if any(each["by"] == "class" for each in comparison.groups):
        sentences.append("A class is scored on the rows that truly have it.")
    if comparison.metric == "r2" and comparison.groups:
        sentences.append("Each group's score is its own R².")
    if comparison.overall["interval"]:
        sentences.append("The intervals are 95% confidence intervals.")
    if sum(bool(each["interval"]) for each in comparison.groups) > 1:
        sentences.append("The groups' intervals are corrected for the number of groups.")
    return " ".join(sentences)
