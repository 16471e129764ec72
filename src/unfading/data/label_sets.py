"""The one reader of label sets, for metrics, files and streams. It refuses what is unsure."""

import ast
import json
import re
from collections.abc import Collection, Iterable, Sequence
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


def with_whole_numbers(
    columns: Sequence[Sequence[Names]],
    known: Collection[str] = (),
    files: Sequence[object] | None = None,
) -> list[list[Names]]:
    """Columns of labels, spelled alike: pandas saves 3 as 3.0, and True may stand for 1.

    `known` are a hierarchy's classes. `files` says which columns come from one file.
    """
    names_in = [{name for labels in sets for name in labels} for sets in columns]
    names = set[str]().union(*names_in)
    if {name.lower() for name in names} <= _BOOLEANS.keys():  # the first spelling of each word
        spelled = {name: min(n for n in names if n.lower() == name.lower()) for name in names}
    elif all(re.fullmatch(NUMBER, name) or name.lower() in _BOOLEANS for name in names):
        codes = exact_codes(names_in, known, files)
        spelled = {n: n if n in codes else _BOOLEANS.get(n.lower(), whole(n)) for n in names}
    else:
        return [list(sets) for sets in columns]
    return [[tuple(sorted({spelled[n] for n in labels})) for labels in sets] for sets in columns]


def exact_codes(
    columns: Sequence[set[str]], known: Collection[str] = (), files: Sequence[object] | None = None
) -> set[str]:
    """The labels such as 250.0 that are not to be read as 250.

    Those are the `known` ones, and all of them if one file has a number in two spellings. A column
    in which every label ends in .0 shows only that it was saved as floats.
    """
    codes = {name for names in columns for name in names if whole(name) != name}
    in_file: dict[object, set[str]] = {}
    for file, names in zip(range(len(columns)) if files is None else files, columns, strict=True):
        if _has_two_spellings(names) or not names <= codes:
            in_file.setdefault(file, set()).update(names)
    if any(map(_has_two_spellings, in_file.values())):
        return codes
    return codes & set(known)


def whole(name: str) -> str:
    return re.sub(WHOLE_NUMBER, r"\1", name)


def _has_two_spellings(names: set[str]) -> bool:
    return len(set(map(whole, names))) < len(names)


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
