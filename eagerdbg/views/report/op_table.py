"""Chooses the ops that fit in the page, and describes them for its script."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from eagerdbg._python import frames
from eagerdbg._python.notices import printable
from eagerdbg.analysis import layers
from eagerdbg.analysis.why.finding import Finding, loss_on_path
from eagerdbg.trace import layout, lineage, query
from eagerdbg.trace.records import Element, Health, Op, Tensor
from eagerdbg.trace.trace import Trace
from eagerdbg.views import pictures, summary, terminal
from eagerdbg.views.report import layer_map, listings
from eagerdbg.views.report.contents import Contents

#: With the source listings and the layer map, these keep a page under 10 MB.
_PATH_BYTES = 6_500_000
_OP_BYTES = 3_000_000
_VALUE_BYTES = 2_000_000
#: However long the path is, other ops get this share of `_OP_BYTES`.
_BESIDE_PATH = 0.2
_MAX_VALUES_READ = 200_000_000
_FIRST_BAD = 300
_NEAR = 3000
_MAX_LINKS = 24
_MAX_LISTED = 36
_MAX_TEXT = 600


def _by_importance(trace: Trace, finding: Finding) -> Iterator[int]:
    """All ops but those of the path, with repeats."""
    for op in finding.path[:500]:
        yield from lineage.producers(trace.ops, op.index)[:_MAX_LINKS]
        if op.forward:
            yield op.forward.index
    flags = query.column(trace, "flags")
    steps = query.column(trace, "step")
    yield from range(len(steps))[-1:]  # Where a killed run stopped.
    failed = np.flatnonzero(flags & layout.FAILED)
    yield from [*failed[-_FIRST_BAD:].tolist(), *np.flatnonzero(flags & layout.NON_FINITE)[:_FIRST_BAD].tolist()]
    # One op of each layer, so that no link of the layer map leads to nothing.
    yield from {layers.key_of(site): int(indices[0]) for site, indices in query.by_site(trace)}.values()
    centre = finding.origin.index if finding.origin else len(steps) - 1
    near = np.arange(max(centre - _NEAR, 0), min(centre + _NEAR, len(steps)))
    near = near[steps[near] == steps[centre]] if len(near) else near
    yield from sorted(near.tolist(), key=lambda index: abs(index - centre))
    yield from (int(indices[0]) for _, indices in query.by_site(trace))
    whole_steps = [indices for _, indices in query.positions(steps)]
    # The first step and the last, then those halfway between the ones taken.
    for stride in reversed(range(len(whole_steps).bit_length() + 1)):
        for indices in (*whole_steps[:: 1 << stride], *whole_steps[-1:]):
            yield from map(int, indices)


def _counts(health: Health | None) -> list[int] | None:
    if health is None or not health.counted:
        return None
    signs = [health.negative_count, health.zero_count, health.positive_count]
    return [health.nan_count, health.inf_count, health.size, *(count for count in signs if count is not None)]


def _without_values(health: Health) -> Health:
    not_finite = health.nan_count, health.neg_inf_count, health.pos_inf_count
    return Health(health.size, *not_finite, counted=health.counted, flagged=health.flagged)


def _text(text: object) -> str:
    return printable(str(text)[:_MAX_TEXT])


class OpTable:
    def __init__(self, trace: Trace, shown: Contents, with_values: bool) -> None:
        finding = shown.finding
        self._sources = shown.sources
        self._trace = trace
        self._with_values = with_values
        self._shared: dict[str, int] = {}
        self._sites: dict[int, int] = {}
        self._tensors: dict[str, list[Any]] = {}
        self._bytes = self._value_bytes = self._values_read = 0
        self.kept: dict[int, list[Any]] = {}
        self.values_left_out = False
        path = [*finding.path, *([finding.damage.op] if finding.damage else [])]
        if loss := loss_on_path(finding):
            path.insert(1, loss)
        # From both ends, so that a path too long for any page loses its middle.
        for position in sorted(range(len(path)), key=lambda n: min(n, len(path) - 1 - n)):
            if self._bytes + self._value_bytes < _PATH_BYTES and path[position].index not in self.kept:
                self._add(path[position])
        self._path = [op.index for op in finding.path if op.index in self.kept]
        self.path_left_out = len(finding.path) - len(self._path)
        limit = max(_OP_BYTES, self._bytes + _BESIDE_PATH * _OP_BYTES)
        for index in _by_importance(trace, finding):
            if self._bytes > limit or len(self.kept) == len(trace.ops):
                break
            if index not in self.kept:
                self._add(trace.ops[index])

    def _size(self, value: Any) -> int:
        text = json.dumps(value, separators=(",", ":"))
        return len(text) + 5 * sum(map(text.count, "<>&'"))

    def _share(self, value: Any) -> int:
        """What many ops have in common is in the page once."""
        if (text := json.dumps(value)) not in self._shared:
            self._shared[text] = len(self._shared)
            self._bytes += self._size(value)
        return self._shared[text]

    def _values(self, tensor: Tensor) -> dict[str, Any] | None:
        if not (self._with_values and tensor.has_value):
            return None
        if self._value_bytes > min(_VALUE_BYTES, _PATH_BYTES - self._bytes) or self._values_read > _MAX_VALUES_READ:
            self.values_left_out = True
            return None
        if (value := summary.kept_value(tensor)) is None or (value.size == 1 and value.dtype.kind != "O"):
            return None
        self._values_read += value.size
        few = value.size <= _MAX_LISTED
        listed = summary.value_lines(value if few else value.reshape(-1)[:5]) if few or value.dtype.kind == "O" else ()
        shown: dict[str, Any] = {}
        if picture := pictures.picture(value):
            shown["picture"] = {key: getattr(picture, key) for key in ("url", "width", "height", "caption")}
        if value.size > 3 and (histogram := pictures.histogram(value)):
            shown["histogram"] = dataclasses.asdict(histogram)
        shown["lines"] = [terminal.render(line, colour=False) for line in listed]
        self._value_bytes += self._size(shown)
        return shown

    def _tensor(self, tensor: Tensor) -> str:
        key = f"{tensor.op.index}:{tensor.slot}"
        health = tensor.health
        if key not in self._tensors:
            if health is not None and not self._with_values:
                health = _without_values(health)
            variable = tensor.variable and _text(tensor.variable)
            kind = self._share([summary.type_text(tensor.dtype, tensor.shape), variable])
            text = terminal.render(summary.health_text(health), colour=False)
            entry = [_text(tensor.name), kind, text, int(health is not None and not health.is_finite), _counts(health)]
            self._bytes += self._size(entry) + len(key) + 10
            self._tensors[key] = [*entry, self._values(tensor)]
        elif self._tensors[key][-1] is None:
            # In health mode, a value is kept with the op that it broke rather than with the op that made it.
            self._tensors[key][-1] = self._values(tensor)
        return key

    def _site(self, op: Op) -> int:
        trace = self._trace

        def frame(file: str, line: int, function: str) -> int:
            mine = frames.owner_of(file) is frames.Owner.USER
            place = summary.place(file, line) if mine else f"{file.rpartition('-packages/')[2]}:{line}"
            return self._share([_text(place), _text(function), _text(query.code(trace, file, line)), int(mine)])

        # Attrs can hold data too: a constant, a pattern, a message, the boundaries that a layer adapted to.
        attrs = {_text(key): _text(value) for key, value in op.attrs.items() if self._with_values}
        code = [[line.number, printable(line.text)] for line in listings.excerpt(trace, op.file, op.line, 2)]
        site = {
            "type": _text(op.type),
            "phase": op.phase,
            "place": _text(summary.place(op.file, op.line)),
            "line": op.line,
            "code": self._share(code),
            "layer": printable(layer_map.label_of(layers.key_of(query.site_of(trace, op.index)))),
            "where": _text(", ".join(filter(None, (op.worker, op.thread, op.device)))),
            "attrs": attrs,
            "stack": self._share([frame(*caller) for caller in op.stack[-100:]]),
        }
        return self._share(site)

    def _add(self, op: Op) -> None:
        site = query.site_of(self._trace, op.index)
        if id(site) not in self._sites:
            self._sites[id(site)] = self._site(op)
        element = None
        if op.element:
            element = summary.element_in_brief(
                Element(op.element.stage, op.element.index, self._sources(op.element.sources))
            )
        consumers = lineage.consumers(self._trace.ops, op.index)
        totals = [len(op.inputs), len(op.outputs), len(consumers)]
        entry = [
            op.index,
            _text(op.name),
            op.step,
            self._sites[id(site)],
            [self._tensor(tensor) for tensor in op.inputs[:_MAX_LINKS]],
            [self._tensor(tensor) for tensor in op.outputs[:_MAX_LINKS]],
            consumers[:_MAX_LINKS],
            totals if max(totals) > _MAX_LINKS else None,
            op.forward.index if op.forward else None,
            None if element is None else self._share(_text(element)),
            op.error and _text(op.error if self._with_values else op.error.type),
        ]
        self._bytes += self._size(entry) + 9
        self.kept[op.index] = entry

    def data(self) -> dict[str, Any]:
        shared = list(map(json.loads, self._shared))
        return {"ops": sorted(self.kept.values()), "tensors": self._tensors, "shared": shared, "path": self._path}
