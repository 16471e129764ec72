"""A user's hierarchy, as JSON, as a child,parent table, or as lines such as A > B > C."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from unfading.data.hierarchy import Hierarchy
from unfading.data.limits import check_limit
from unfading.data.text import canonical
from unfading.errors import InputError
from unfading.readers.tables.columns import Table
from unfading.readers.tables.delimited import as_utf8
from unfading.readers.tables.grid import Dialect
from unfading.readers.tables.sheets import read_sheet
from unfading.runtime.files import user_path

Link = tuple[str, str | None]


class _Pairs(list[tuple[str, Any]]):
    """A JSON object with its repeated keys kept, since one of them may be a second parent."""


def read_hierarchy(source: Any) -> Hierarchy:
    """JSON maps a parent to its children, to any depth, or a child to its parent."""
    where = str(source) if isinstance(source, str | Path) else "The hierarchy"
    if isinstance(source, Mapping):
        links = list(_links(source, None, where))
    elif isinstance(source, str | Path) and where.lower().endswith(".json"):
        links = list(_links(_read_json(user_path(source)), None, where))
    else:
        links = _from_paths(source)
        if not links:
            links = _from_table(source)
    if not any(parent is not None for _, parent in links):
        raise InputError(f"{where} gives no class a parent.")
    return Hierarchy.from_links(links, where)


def _read_json(path: Path) -> Any:
    try:
        tree = json.loads(as_utf8(str(path), path.read_bytes(), None)[0], object_pairs_hook=_Pairs)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}.") from None
    if isinstance(tree, _Pairs) and "super_classes" in dict(tree):  # IIRC's own layout
        return [dict(tree)["super_classes"], dict(tree).get("other_sub_classes", [])]
    return tree


def _links(node: Any, parent: str | None, where: str, depth: int = 0) -> Iterator[Link]:
    check_limit("levels in a hierarchy", depth // 2, where)
    if isinstance(node, _Pairs | Mapping):
        pairs = list(node.items()) if isinstance(node, Mapping) else node
        for name, below in pairs:
            name = canonical(str(name))
            if isinstance(below, str | int) and depth == 0:
                yield name, canonical(str(below)) or None
            else:
                yield name, parent
                yield from _links(below, name, where, depth + 1)
    elif isinstance(node, list | tuple | set):
        for each in sorted(node, key=str) if isinstance(node, set) else node:
            yield from _links(each, parent, where, depth + 1)
    elif node is not None:
        yield canonical(str(node)), parent


def _from_paths(source: Any) -> list[Link]:
    """Empty unless the source is a text file of lines such as `Animals > cat`."""
    path = user_path(source) if isinstance(source, str | Path) else None
    if path is None or not path.is_file() or path.suffix.lower() not in (".txt", ".csv", ""):
        return []
    text = as_utf8(str(path), path.read_bytes(), None)[0].decode()
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    has_header = bool(lines) and "child" in lines[0].lower() and "parent" in lines[0].lower()
    if has_header or not any(" > " in line for line in lines):
        return []
    links: list[Link] = []
    for line in lines:
        without_id = re.sub(r"^\d+ - ", "", line.strip().strip('"'))
        names = [canonical(name) for name in without_id.split(" > ")]
        links += zip(names, [None, *names], strict=False)
    return links


def _from_table(source: Any) -> list[Link]:
    layouts = (
        "A hierarchy is JSON, lines such as A > B > C, or a table with the columns child and "
        "parent."
    )
    try:
        table = Table([read_sheet(source, Dialect(), "the hierarchy")], Dialect())
    except InputError as error:
        raise InputError(f"{error} {layouts}") from None
    if table.find("child") is None or table.find("parent") is None:
        raise InputError(f"{table.sheets[0].name} has no header with child and parent. {layouts}")
    children, parents = table.texts("child", keep=("none",)), table.texts("parent")
    if children.has_nulls():
        raise InputError(f"{table.where(children.is_null().arg_true()[0], 'child')} is empty.")
    return list(zip(children, parents, strict=True))
