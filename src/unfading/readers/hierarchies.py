"""A user's hierarchy. It matches one of LAYOUTS as a whole, or is refused."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from unfading.data.hierarchy import Hierarchy
from unfading.data.label_sets import whole
from unfading.data.limits import check_limit
from unfading.data.text import canonical
from unfading.errors import InputError, some_of
from unfading.readers.tables.columns import Table
from unfading.readers.tables.delimited import as_utf8
from unfading.readers.tables.grid import Dialect
from unfading.readers.tables.sheets import read_sheet
from unfading.runtime.files import user_path

Link = tuple[str, str | None]

LAYOUTS = (
    "A hierarchy has one of these layouts: JSON that maps each parent to its children, as "
    '{"animal": ["cat", "dog"]}, or each child to its parent, as {"cat": "animal"}; JSON records, '
    'as [{"child": "cat", "parent": "animal"}]; JSON nodes, as {"name": "animal", "children": '
    '[{"name": "cat"}]}; a table with the columns child and parent; lines such as animal > cat.'
)
_FIELD_WORD = (
    r"((name|id|label|parent|node|link|root|(sub|super)?_?(class|category|categorie))(s|es)?"
    r"|child(ren)?|hierarchy|taxonomy|ontology|ancestors|descendants|fine|coarse|map(ping)?)"
)
# An object with no other keys than these describes classes, and does not name them.
_FIELDS = re.compile(rf"{_FIELD_WORD}(([_ -]?to[_ -]?|[_ 2-]){_FIELD_WORD})*")
_LEADING_NUMBER = re.compile(r"^\d+ - ")
_LEADING_CODE = re.compile(r"^\S*\d\S*\s+[-:]\s+")  # such as gid://shop/ap-1 :


class _Misfit(Exception):
    """Why a hierarchy is not in the layout that its start suggests."""


class _Object(list[tuple[str, Any]]):
    """A JSON object with its repeated keys kept, since one of them may be a second parent."""

    @property
    def fields(self) -> dict[str, Any]:
        return {key.strip().lower(): value for key, value in self}


def read_hierarchy(source: Any) -> Hierarchy:
    """From a file, a frame, or what a JSON file would hold."""
    is_file = isinstance(source, str | Path)
    where = str(source) if is_file else "The hierarchy"
    try:
        if isinstance(source, Mapping | list | tuple):
            links = _from_json(_as_json(source, where), where)
        elif is_file and where.lower().endswith(".json"):
            links = _from_json(_read_json(user_path(source)), where)
        else:
            links = _from_paths(source)
            if not links:
                links = _from_table(source)
        if not any(parent is not None for _, parent in links):
            raise _Misfit("it gives no class a parent")
    except _Misfit as misfit:
        raise InputError(f"{where} is in no layout that we read: {misfit}. {LAYOUTS}") from None
    return Hierarchy.from_links(links, where)


def _read_json(path: Path) -> Any:
    """Numbers stay as they are written, since 250.1 and 250.10 may be two classes."""
    try:
        return json.loads(
            as_utf8(str(path), path.read_bytes(), None)[0],
            object_pairs_hook=_Object,
            parse_int=str,
            parse_float=str,
            parse_constant=lambda _: None,  # NaN is how pandas writes a missing parent
        )
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}. {LAYOUTS}") from None


def _as_json(value: Any, where: str, depth: int = 0) -> Any:
    """As `_read_json` would give it."""
    check_limit("levels in a hierarchy", depth // 2, where)
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return _Object((str(k), _as_json(each, where, depth + 1)) for k, each in value.items())
    if isinstance(value, list | tuple | range | set | frozenset):
        listed = sorted(value, key=str) if isinstance(value, set | frozenset) else value
        return [_as_json(each, where, depth + 1) for each in listed]
    if value is None or type(value).__name__ == "NAType" or value != value:
        return None
    return value if isinstance(value, bool) else str(value)


def _from_json(tree: Any, where: str) -> list[Link]:
    if not isinstance(tree, list):
        raise _Misfit("it holds a single value")
    if not isinstance(tree, _Object):
        if not all(isinstance(each, _Object) for each in tree):
            raise _Misfit("it is a list, but not of records or nodes")
        if any("children" in each.fields for each in tree):
            if len({str(each.fields.get("parent") or "") for each in tree}) > 1:
                raise _Misfit("its nodes have both a parent and children")
            return list(_from_nodes(tree, None, where))
        return _from_records(tree)
    fields = tree.fields
    if "super_classes" in fields:  # IIRC's own layout
        parts = fields["super_classes"], fields.get("other_sub_classes")
        return [link for part in parts for link in _from_parents(part, None, where)]
    if isinstance(fields.get("name"), str) and "children" in fields:
        return list(_from_nodes([tree], None, where))
    if any(isinstance(value, list) for _, value in tree):
        return list(_from_parents(tree, None, where))
    return [(_name(child), _parent(parent)) for child, parent in tree]


def _from_records(records: list[_Object]) -> list[Link]:
    links = []
    for number, record in enumerate(records, start=1):
        fields = record.fields
        if "child" not in fields or "parent" not in fields:
            raise _Misfit(f"record {number} has the keys {some_of(dict(record), 8) or 'none'}")
        links.append((_name(fields["child"]), _parent(fields["parent"])))
    keys = dict.fromkeys(key for record in records for key in record.fields)
    _check_other_fields(links, keys, [str(record.fields.get("id")) for record in records])
    return _without_float_ends(links)


def _check_other_fields(links: list[Link], names: Iterable[str], ids: Iterable[str]) -> None:
    """Fields beside child and parent are left out, unless they change what those mean."""
    for name in names:
        if "grand" in name.lower():
            raise _Misfit(f"'{name}' holds a third level, whose links need rows of their own")
    parents = {whole(parent) for _, parent in links if parent}
    if parents and parents <= {*ids} and parents.isdisjoint(child for child, _ in links):
        raise _Misfit("its parents are ids, and not names")


def _from_nodes(nodes: Any, parent: str | None, where: str, depth: int = 0) -> Iterator[Link]:
    """A node may hold other values too, such as a size, but no other nodes."""
    check_limit("levels in a hierarchy", depth, where)
    if not isinstance(nodes, list) or isinstance(nodes, _Object):
        raise _Misfit(f"the children of '{parent}' are no list")
    for node in nodes:
        if not isinstance(node, _Object):  # it may be the id of a node that stands elsewhere
            raise _Misfit(f"a child of '{parent}' is no node with a name")
        fields = node.fields
        if "name" not in fields:
            raise _Misfit(f"a node has no name, but the keys {some_of(dict(node), 8) or 'none'}")
        name = _name(fields["name"])
        for key, value in fields.items():
            if key != "children" and isinstance(value, list) and _holds_nodes(value):
                raise _Misfit(f"'{name}' has nodes under '{key}', and not under 'children'")
        yield name, parent
        yield from _from_nodes(fields.get("children") or [], name, where, depth + 1)


def _holds_nodes(value: list[Any]) -> bool:
    return any(isinstance(each, _Object) and "name" in each.fields for each in value)


def _from_parents(below: Any, parent: str | None, where: str, depth: int = 0) -> Iterator[Link]:
    """What stands under a parent: nothing, a list, or an object of further parents."""
    check_limit("levels in a hierarchy", depth // 2, where)
    if isinstance(below, _Object):
        has_lists = any(isinstance(value, list) and value for _, value in below)
        if has_lists and all(_FIELDS.fullmatch(key) for key in below.fields):
            raise _Misfit(f"its keys {some_of(dict(below))} look like fields, not classes")
        if _are_columns([value for _, value in below]):
            raise _Misfit(f"its lists {some_of(dict(below))} look like the columns of a table")
        for key, children in below:
            if not (children is None or isinstance(children, list)):
                raise _Misfit(f"'{key}' has the value {children!r:.40}, where its children belong")
            yield _name(key), parent
            yield from _from_parents(children, _name(key), where, depth + 1)
        return
    if not (below is None or isinstance(below, list)):
        raise _Misfit(f"{below!r:.40} stands where a list of classes belongs")
    for each in below if below else ():
        if isinstance(each, _Object):
            yield from _from_parents(each, parent, where, depth + 1)
        else:
            yield _name(each), parent


def _are_columns(values: list[Any]) -> bool:
    """Lists of one length, one of which repeats its names as a column of parents does."""
    lists = [each for each in values if type(each) is list]
    if len(lists) < max(len(values), 2) or len(set(map(len, lists))) > 1:
        return False
    return any(len(set(map(str, each))) <= 0.7 * len(each) for each in lists if each)


def _name(value: Any) -> str:
    if isinstance(value, list):
        raise _Misfit("a list or an object stands where a class's name belongs")
    if not (isinstance(value, str) and canonical(value)):
        raise _Misfit(f"{json.dumps(value)} stands where a class's name belongs")
    return canonical(value)


def _parent(value: Any) -> str | None:
    is_blank = value is None or (isinstance(value, str) and not canonical(value))
    return None if is_blank else _name(value)


def _from_paths(source: Any) -> list[Link]:
    """Empty unless the source is a text file of lines such as `Animals > cat`."""
    path = user_path(source) if isinstance(source, str | Path) else None
    if path is None or not path.is_file() or path.suffix.lower() not in (".txt", ".csv", ""):
        return []
    text = as_utf8(str(path), path.read_bytes(), None)[0].decode()
    lines = [canonical(line) for line in text.splitlines() if line.strip() and line[0] != "#"]
    has_header = bool(lines) and "child" in lines[0].lower() and "parent" in lines[0].lower()
    if (has_header and " > " not in lines[0]) or not any(" > " in line for line in lines):
        return []
    if all(re.search(r"[\t;]|,(?! )", re.sub(r'"[^"]*"', "", line)) for line in lines):
        raise _Misfit("its lines have other columns beside the paths")
    links: list[Link] = []
    for line in _without_ids([line.strip('"') for line in lines]):
        names = [_name(name) for name in line.split(" > ")]
        links += zip(names, [None, *names], strict=False)
    return links


def _without_ids(lines: list[str]) -> list[str]:
    """A leading number is an id. Another code is one only if most lines have their own."""
    codes = [found[0] for line in set(lines) if (found := _LEADING_CODE.match(line))]
    codes_are_ids = len(set(codes)) == len(codes) and len(codes) > len(set(lines)) / 2
    leading_id = _LEADING_CODE if codes_are_ids else _LEADING_NUMBER
    return [leading_id.sub("", line) for line in lines]


def _from_table(source: Any) -> list[Link]:
    try:
        table = Table([read_sheet(source, Dialect(), "the hierarchy")], Dialect())
    except InputError as error:
        raise InputError(f"{error} {LAYOUTS}") from None
    if table.find("child") is None or table.find("parent") is None:
        raise _Misfit(f"it has no header with child and parent, but {some_of(table.names)}")
    children = table.texts("child", ("none", "na"), verbatim=True)
    if children.has_nulls():
        raise InputError(f"{table.where(children.is_null().arg_true()[0], 'child')} is empty.")
    # As a parent, such a word means that there is none, unless it is also listed as a class.
    named = tuple({"none", "na"} & set(children.str.to_lowercase()))
    parents = table.texts("parent", named, verbatim=True)
    links = list(zip(children, parents, strict=True))
    ids = table.texts("id", verbatim=True).to_list() if table.find("id") else []
    _check_other_fields(links, table.names, ids)
    return _without_float_ends(links)


def _without_float_ends(links: Sequence[Link]) -> list[Link]:
    """pandas writes a whole column of numbers as 1.0, 2.0 if one of its cells is empty."""
    columns = [{link[side] for link in links} - {None} for side in (0, 1)]
    codes = [{name for name in names if name and whole(name) != name} for names in columns]
    if any(own and own != names for own, names in zip(codes, columns, strict=True)):
        return list(links)
    cut = [(whole(child), parent and whole(parent)) for child, parent in links]
    return list(links) if any(child == parent for child, parent in cut) else cut
