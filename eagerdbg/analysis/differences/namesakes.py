"""Finds a layer of one name in both models whose results are far apart, although later layers thin that out.

A converter may move arithmetic from one layer to the next, so this is a hint and decides nothing.
"""

import math

from eagerdbg.analysis.differences import judges
from eagerdbg.analysis.differences.flow import Value
from eagerdbg.analysis.differences.models import ModelRun
from eagerdbg.analysis.differences.pairing import Pairing
from eagerdbg.trace import sites

#: Fewer numbers than this can be far apart by chance.
_ENOUGH = 32


def _results(run: ModelRun) -> dict[str, Value]:
    """The last value of each layer, by its name without the model's."""
    found = {}
    for node in run.nodes:
        name = (sites.layer_of(node.site.stem) or "").partition("/")[2]
        if name and node.is_data and len(node.outputs) == 1:
            found[name] = node.outputs[0]
    return found


def hint(pairing: Pairing, a: ModelRun, b: ModelRun, before: float) -> str | None:
    """Looks at the ops of A up to the index `before`."""
    in_b = _results(b)
    for name, x in _results(a).items():
        y = in_b.get(name)
        if y is None or x.index >= before or x in pairing.twins or y in pairing.twins:
            continue
        first = x.tensor()
        second = y.tensor()
        has_numbers = first.has_value and second.has_value and first.health and second.health
        if not has_numbers or first.shape != second.shape or (x.size or 0) < _ENOUGH:
            continue
        apart = judges.relative_distance(first.value(), second.value())
        if 2 * math.sqrt(max(a.unit, b.unit)) < apart < math.inf:
            return f"The two are far apart after the layer {name} or one fused with it, but later layers thin that out."
    return None
