"""The one reader of label sets, for metrics, files and streams. It refuses what is unsure."""

import ast
import json
import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from unfading.data.text import WHOLE_NUMBER, canonical, from_csv_text
from unfading.errors import InputError

Names = tuple[str, ...]
NUMBER = r"-?\d+(\.\d+)?"
_BOOLEANS = {"false": "0", "true": "1"}
_CLOSING = {"[": "]", "(": ")", "{": "}"}
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""


def label_set(cell: Any) -> Names:
    """From one label, a collection of them, or text: a list as JSON or Python prints it, or a|b."""
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    if isinstance(cell, str | bytes):
        return _from_text(
            canonical(cell if isinstance(cell, str) else cell.decode(errors="replace"))
        )
    if isinstance(cell, dict):
        raise InputError("it is a mapping, so list the labels that hold")
    listed = list(cell) if isinstance(cell, Iterable) else [cell]
    if len(listed) > 1 and any(isinstance(each, float) and each % 1 > 0 for each in listed):
        raise InputError("these are scores, so threshold them and list the labels")
    names = [_name(each) for each in listed]
    if len(names) > len(set(names)) and set(names) <= {"0", "1", "True", "False"}:
        raise InputError("this is a 0/1 vector, so list the labels that are 1 instead")
    return tuple(sorted(set(names) - {""}))


def label_sets(cells: Iterable[Any], what: str) -> list[Names]:
    sets, of_text = [], cache(label_set)
    for cell in cells:
        try:
            sets.append(of_text(cell) if isinstance(cell, str) else label_set(cell))
        except InputError as error:
            raise InputError(f"Cannot read {cell!r:.60} in {what}: {error}.") from None
    return sets


def with_whole_numbers(groups: Sequence[Sequence[Names]]) -> list[list[Names]]:
    """pandas saves 3 as 3.0. Beside names that are no numbers, such codes stay as written."""
    names = {name for sets in groups for labels in sets for name in labels}
    whole = {name: _BOOLEANS.get(name.lower(), re.sub(WHOLE_NUMBER, r"\1", name)) for name in names}
    is_boolean = {name.lower() for name in names} <= _BOOLEANS.keys()
    if is_boolean:  # which keeps its words, in the first of their spellings
        whole = {name: min(n for n in names if n.lower() == name.lower()) for name in names}
    elif not all(re.fullmatch(NUMBER, name) for name in whole.values()):
        return [list(sets) for sets in groups]
    return [[tuple(sorted({whole[n] for n in labels})) for labels in sets] for sets in groups]


def check_not_scores(truth: Sequence[Names], predictions: Sequence[Names]) -> None:
    """A fraction that is no true label is a probability, and rows of 0 and 1 are one-hot."""
    if any(set(side) == {("0", "1")} for side in (truth, predictions)):
        raise InputError("These are 0/1 vectors. List the labels that are 1 instead.")
    known = {name for labels in truth for name in labels}
    for name in {name for labels in predictions for name in labels} - known:
        if re.fullmatch(r"0\.\d*[1-9]\d*|\d(\.\d+)?e-\d+", name) and "." not in "".join(known):
            raise InputError(f"Predictions such as {name} are scores. Threshold them first.")


def _name(label: Any) -> str:
    label = label.item() if hasattr(label, "item") else label
    if label is None or type(label).__name__ == "NAType" or label != label:
        return ""
    if isinstance(label, float) and label.is_integer():
        return str(int(label))
    if isinstance(label, list | dict | set):
        raise InputError("it holds lists inside a list")
    return canonical(label.decode(errors="replace") if isinstance(label, bytes) else str(label))


def _from_text(text: str) -> Names:
    if text in ("set()", "frozenset()"):
        return ()
    text = re.sub(r"(?s)^(?:array|tensor|frozenset)\((.*[]}])(, *\w+=[^][]*)?\)$", r"\1", text)
    if text and _CLOSING.get(text[0]) == text[-1]:
        # NumPy puts no commas between labels, and wraps its lines. Python would join such names.
        items = re.sub(r"np\.\w+\(([^()]*)\)", r"\1", text[1:-1])
        tokens = re.findall(rf"{_QUOTED}|[^\s,]+", items)
        if text[0] == "{" and ":" in "".join(t for t in tokens if t[0] not in "'\""):
            raise InputError("it is a mapping, so list the labels that hold")
        try:
            return label_set([_literal(token) for token in tokens])
        except (SyntaxError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            if text[0] != "(" and set(items) & set(",'\""):  # or it is one name, such as [none]
                raise InputError('write ["a", "b"] or a|b') from None
    return tuple(sorted({name.strip() for name in from_csv_text(text).split("|")} - {""}))


def _literal(token: str) -> Any:
    if token.startswith('"') or token in ("null", "true", "false"):
        return json.loads(token)
    return None if token == "nan" else ast.literal_eval(token)
