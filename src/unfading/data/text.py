"""Users' text stays text wherever it is written."""

import re
import unicodedata
import zlib
from collections.abc import Iterable
from functools import cache
from typing import Any

from unfading.errors import some_of

WHOLE_NUMBER = r"^(-?\d+)\.0+$"  # as a spreadsheet writes 3
_FORMULA_START = r"^('*[=+\-@\t\r])"
_NUMBER = r"^[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?$"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_LATEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}",
    "±": r"$\pm$", "−": "$-$", "²": "$^2$", "†": r"$\dagger$", "–": "--", "\n": " ",
    "*": "{*}", '"': "{\\char34}", "\0": "{}", "‡": r"$\ddagger$",
} | {character: "\\" + character for character in "&%$#_{}"}  # fmt: skip


def csv_text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{text}" if re.match(_FORMULA_START, text) and not re.match(_NUMBER, text) else text


def from_csv_text(text: str) -> str:
    """Undo `csv_text`."""
    return text[1:] if text.startswith("'") and csv_text(text[1:]) == text else text


def canonical(name: str) -> str:
    """One spelling for names that no reader could tell apart, as macOS and the web produce."""
    return unicodedata.normalize("NFC", name).replace("\xa0", " ").strip()


def look_alikes(names: Iterable[str], where: str) -> list[str]:
    """A warning if some names are probably one name, typed in several ways."""
    groups: dict[str, list[str]] = {}
    for name in sorted(set(names)):
        key = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        key = re.sub(WHOLE_NUMBER, r"\1", key)
        groups.setdefault(key, []).append(f"'{name}'")
    alike = [" and ".join(group) for group in groups.values() if len(group) > 1]
    if not alike:
        return []
    return [f"{where} has names that look alike but count apart: {some_of(alike)}."]


def printable(text: str) -> str:
    """Control characters, which could steer a terminal, are shown as escapes."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def latex_text(text: str, has_math: bool = False) -> str:
    """Prints as it was typed. With `has_math`, what stands between dollar signs is left alone."""
    parts = re.split(r"(\$[^$]+\$)", text) if has_math else [text]
    parts[::2] = map(_latex_words, parts[::2])
    return "".join(parts)


def _latex_words(text: str) -> str:
    text = re.sub(r"([-`',])(?=\1)|[!?](?=`)", "\\g<0>\0", printable(text))  # TeX would join these
    return str(_latex_encoder().unicode_to_latex(text))


@cache
def _latex_encoder() -> Any:
    from pylatexenc.latexencode import (
        RULE_DICT,
        UnicodeToLatexConversionRule,
        UnicodeToLatexEncoder,
    )

    ours = {ord(character): spelled for character, spelled in _LATEX.items()}
    rule = UnicodeToLatexConversionRule(RULE_DICT, ours, replacement_latex_protection="none")
    return UnicodeToLatexEncoder(
        conversion_rules=[rule, "defaults"],
        replacement_latex_protection="braces-all",
        unknown_char_warning=False,
    )


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", printable(text)).replace("\n", " ")


def file_name(text: str) -> str:
    """Letters of any script are kept. A name that loses others, or its end, gains a checksum."""
    text = unicodedata.normalize("NFC", text)
    whole = re.sub(r"(?:[^\w.=]|_)+", "-", text).strip("-.")
    name = whole[:60].encode()[:120].decode(errors="ignore")
    is_lossy = name != whole or not re.sub(r"\w", "", text).isascii()
    name = name if name else "unnamed"
    return f"{name}-{zlib.crc32(text.encode(errors='replace')):08x}" if is_lossy else name


def natural_key(text: str) -> list[str | int]:
    """Sorts 2 before 10."""
    parts = re.split(r"([0-9]{1,100})", text.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)]


def count(number: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith(("s", "ch")) else "s")
    return f"{number:,} {noun if number == 1 else plural}"
