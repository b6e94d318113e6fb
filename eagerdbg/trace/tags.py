"""Tags: the JSON text that travels beside a dataset element to say where it came from.

A tag is one of

    {"k": kind, "i": index, "f": file, "o": offset, "l": label}   one source; the file is URL-safe base64
    [tag, ...]            an element made of several others; empty for one that has no source
    {"rows": [tag, ...]}  a batch, row by row
    {"window": 1, "rows": [tag, ...]}   a window, element by element
    {"mixed": tag}        an element whose rows may no longer be those of `tag`
    {"call": id, "of": tag}   the result of a recorded function call, given as its element's id

Tags are self-contained, so they survive shuffle buffers, caches and iterator checkpoints, and nothing has to
be remembered per element. They nest by joining strings, which TensorFlow's kernels can do without Python.
"""

import base64
import dataclasses
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from eagerdbg.trace.records import Element, Source

#: The stage of an element that is leaving its pipeline.
OUTPUT = "output"
NONE = b"[]"
ROWS_OPEN = b'{"rows":['
ROWS_CLOSE = b"]}"
WINDOW_OPEN = b'{"window":1,"rows":['
_MIXED_OPEN = b'{"mixed":'
_REARRANGED = "a function may have rearranged the rows of its batch"


def _dump(tree: Any) -> bytes:
    return json.dumps(tree, separators=(",", ":")).encode()


def encoded_name(file: bytes) -> str:
    return base64.urlsafe_b64encode(file).decode()


def source(
    kind: str,
    index: int | None = None,
    file: bytes | None = None,
    offset: int | None = None,
    label: str | None = None,
) -> bytes:
    name = None if file is None else encoded_name(file)
    fields = {"k": kind, "i": index, "f": name, "o": offset, "l": label}
    return _dump({key: value for key, value in fields.items() if value is not None})


def unknown(why: str) -> bytes:
    return source("unknown", label=why)


def join(tags: Iterable[bytes]) -> bytes:
    return b"[" + b",".join(tags) + b"]"


def rows(tags: Iterable[bytes], opening: bytes = ROWS_OPEN) -> bytes:
    return opening + b",".join(tags) + ROWS_CLOSE


def has_rows(tag: bytes) -> bool:
    return b'"rows":[' in tag


def window_rows(tag: bytes) -> list[bytes] | None:
    return [_dump(row) for row in json.loads(tag)["rows"]] if tag.startswith(WINDOW_OPEN) else None


def mixed(tag: bytes) -> bytes:
    return _MIXED_OPEN + tag + b"}" if has_rows(tag) and not tag.startswith(_MIXED_OPEN) else tag


def through_call(tag: bytes, element_id: int) -> bytes:
    return b'{"call":%d,"of":%s}' % (element_id, tag)


def _split(tree: Any, count: int) -> list[Any]:
    if isinstance(tree, list):
        parts = [_split(part, count) for part in tree]
        return [[part[row] for part in parts] for row in range(count)]
    if "call" in tree:
        return [{"call": tree["call"], "of": row} for row in _split(tree["of"], count)]
    if "k" in tree:
        return [tree] * count
    if "rows" in tree and len(tree["rows"]) == count:
        return tree["rows"]
    return [{"k": "unknown", "l": _REARRANGED}] * count


def split(tag: bytes, count: int) -> list[bytes]:
    """The tags of an element's `count` rows."""
    return [_dump(row) for row in _split(json.loads(tag), count)]


def _children(tree: Any) -> list[Any]:
    if isinstance(tree, list):
        return tree
    return tree.get("rows") or [tree[key] for key in ("mixed", "of") if key in tree]


def _leaves(tree: Any) -> Iterator[Source]:
    if isinstance(tree, dict) and "k" in tree:
        file = os.fsdecode(base64.urlsafe_b64decode(tree["f"] + "==")) if "f" in tree else None
        yield Source(tree["k"], file, tree.get("i"), tree.get("o"), tree.get("l"))
    for child in _children(tree):
        yield from _leaves(child)


def _row_count(tree: Any) -> int | None:
    if isinstance(tree, dict) and "of" not in tree:
        return len(tree["rows"]) if "rows" in tree else None
    return next((count for count in map(_row_count, _children(tree)) if count is not None), None)


def calls(tag: bytes | str, row: int | None = None) -> list[int]:
    """The ids of the recorded calls that made this element, or one row of it, leaving out the calls before those."""
    tree = json.loads(tag)
    count = _row_count(tree)
    pending = [tree if row is None or count is None else _split(tree, count)[row]]
    found = []
    for each in pending:
        if isinstance(each, dict) and "call" in each:
            found.append(int(each["call"]))
        else:
            pending += _children(each)
    return found


def has_calls(tag: bytes) -> bool:
    return b'{"call":' in tag


def all_calls(tag: bytes | str, source: Source | None = None) -> list[int]:
    """The ids of all recorded calls that have led to this element, or of those that worked on one of its sources."""
    pending = [json.loads(tag)]
    found = []
    for tree in pending:
        if source is None or source in _leaves(tree):
            if isinstance(tree, dict) and "call" in tree:
                found.append(int(tree["call"]))
            pending += _children(tree)
    return found


def sources(tag: bytes | str) -> tuple[Source, ...]:
    return tuple(_leaves(json.loads(tag)))


def of(found: Iterable[Source]) -> bytes:
    """A tag that has these sources, each once."""
    parts = []
    for given in dict.fromkeys(found):
        file = None if given.file is None else os.fsencode(given.file)
        parts.append(source(given.kind, given.index, file, given.offset, given.label))
    return join(parts)


def of_file(tag: bytes, file: str) -> bytes | None:
    """Those of a tag's sources that are in this file, if there are any."""
    found = [given for given in sources(tag) if given.file == file]
    return of(found) if found else None


def is_batch(tag: bytes) -> bool:
    """Or a window. A batch that is all from one source, such as the item of a PyDataset, counts as none."""
    return len(set(sources(tag))) > 1 and has_rows(tag)


def is_one_input(tag: bytes) -> bool:
    """Whether its sources are known, and are those of one row."""
    found = sources(tag)
    return bool(found) and all(given.kind != "unknown" for given in found) and not is_batch(tag)


def element(stage: str, index: int | None, tag: bytes | str) -> Element:
    tree = json.loads(tag)
    count = _row_count(tree)
    rows = None if count is None else tuple(tuple(_leaves(row)) for row in _split(tree, count))
    return Element(stage, index, tuple(_leaves(tree)), rows)


def describe(found: Sequence[Source], limit: int = 8) -> str:
    """Sources as one line of a message."""
    # A label that was zipped with its file's path comes from the same row, which the file's text names already.
    with_file = {dataclasses.replace(each, file=None) for each in found if each.file is not None}
    texts = list(dict.fromkeys(str(each) for each in found if each not in with_file))
    more = [f"and {len(texts) - limit} more"] if len(texts) > limit else []
    return "; ".join(texts[:limit] + more) or "no input"
