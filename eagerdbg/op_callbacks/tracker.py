"""Gives each op its site, its name and its links, the same for a recording as for a breakpoint."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from eagerdbg._tf.ops import op_hook
from eagerdbg._tf.ops.tensors import dtype_number, shape_of
from eagerdbg.op_callbacks.executed_op import ExecutedOp
from eagerdbg.op_callbacks.origins import Origin, Origins
from eagerdbg.op_callbacks.sites import FilteredSite
from eagerdbg.trace import layout
from eagerdbg.trace.op_filter import OpFilter
from eagerdbg.trace.sites import TensorType

if TYPE_CHECKING:
    from eagerdbg.op_callbacks.live_op import Execution

# Programs with ever new shapes make ever new sites.
_MAX_SITES = 10_000
_MAX_ATTR_VARIANTS = 64


@dataclass(slots=True)
class TrackedOp:
    site: FilteredSite
    step: int
    #: The count in its name.
    number: int
    forward: "TrackedOp | None"
    #: Its position among the ops that the listener has kept.
    serial: int = layout.ABSENT
    #: What a live listener remembers of it.
    live: "Execution | None" = None


class OpTracker:
    """One listener's knowledge of the ops so far. Not thread-safe."""

    def __init__(self) -> None:
        self.origins = Origins()
        self._sites: dict[int, list[FilteredSite]] = {}
        self.counts: dict[str, int] = {}
        self.counted_step = 0

    def track(self, op: ExecutedOp, step: int, op_filter: OpFilter) -> tuple[TrackedOp, list[Origin | None]]:
        """Also gives the origins of its inputs."""
        input_origins, input_types = self.origins.of_inputs(op.inputs, op.arguments)
        forward = op.forward.get(self) if op.forward else None
        site = self._site(op, input_types, forward.site if forward else None, op_filter)
        if step != self.counted_step:
            self.counts.clear()
            self.counted_step = step
        number = self.counts.get(site.stem, 0)
        self.counts[site.stem] = number + 1
        tracked = op.tracked[self] = TrackedOp(site, step, number, forward)
        return tracked, input_origins

    def _site(
        self, op: ExecutedOp, input_types: list[TensorType], forward: FilteredSite | None, op_filter: OpFilter
    ) -> FilteredSite:
        device = op.outputs[0].device if op.outputs else op_hook.requested_device()
        key = [op.type, op.location, device, forward, id(op_filter), *input_types]
        for tensor in op.outputs:
            key += dtype_number(tensor), shape_of(tensor)
        for _, value in op.updated:
            key.append(shape_of(value))
        digest = hash(tuple(key))
        variants = self._sites.get(digest) or self._sites.setdefault(digest, [])
        for site in variants:
            try:
                if site.attrs == op.attrs:
                    return site
            except (ValueError, TypeError):  # Arrays and shapes among the attrs can refuse to be compared.
                if repr(site.attrs) == repr(op.attrs):
                    return site
        site = FilteredSite(op, input_types, device, forward, op_filter)
        variants[:] = [site, *variants[:_MAX_ATTR_VARIANTS]]
        if len(self._sites) > _MAX_SITES:
            self._sites.clear()
        return site
