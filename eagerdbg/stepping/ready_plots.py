"""Ready-made functions for `plot_op`. Each takes arrays, or lists or dicts of them, whose keys become labels.

They return a function that draws, so that a step whose figure is not shown costs only the bookkeeping.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from eagerdbg.trace.records import Array

Drawing = Callable[[Any], None]

_MAX_PANELS = 24
_COLUMNS = 4
_BINS = 40
_MAX_LABELS = 12
_BAD = "#d62728"


def _named(values: Any, label: str = "") -> Iterator[tuple[str, Array]]:
    if isinstance(values, Mapping):
        for key, value in values.items():
            yield from _named(value, f"{label}/{key}" if label else str(key))
    elif isinstance(values, list | tuple):
        for number, value in enumerate(values):
            yield from _named(value, label if len(values) == 1 else f"{label} {number}".strip())
    elif values is not None:
        array = np.asarray(values)
        yield label, (np.abs(array) if array.dtype.kind == "c" else array).astype(np.float64)


def _literal(text: str) -> str:
    """matplotlib reads text between dollar signs as a formula."""
    return text.replace("$", r"\$")


def _curves(ctx: Any, points: dict[str, float], title: str, logarithmic: bool) -> Drawing:
    history: dict[str, list[tuple[int, float]]] = vars(ctx).setdefault("history", {})
    step = ctx.calls = getattr(ctx, "calls", 0) + 1
    for label, point in points.items():
        history.setdefault(label, []).append((step - 1, point))

    def draw(figure: Any) -> None:
        axes = figure.subplots()
        first_bad = math.inf
        positive = False
        for label, seen in history.items():
            steps, values = np.array(seen).T
            finite = np.isfinite(values)
            axes.plot(steps[finite], values[finite], "." if finite.sum() < 2 else "-", label=_literal(f" {label}"))
            first_bad = min(first_bad, steps[~finite].min(initial=math.inf))
            positive = positive or (values[finite] > 0).any()
        if math.isfinite(first_bad):
            axes.axvline(first_bad, color=_BAD, linestyle="--")
        axes.set_title(f"{title}: not finite in step {first_bad:.0f}" if math.isfinite(first_bad) else title)
        axes.set(xlabel="step", yscale="log" if logarithmic and positive else "linear")
        axes.xaxis.get_major_locator().set_params(integer=True)
        if any(history) and len(history) <= _MAX_LABELS:
            axes.legend(fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))

    return draw


def loss_curve(ctx: Any, *losses: Any) -> Drawing:
    """The mean of each input, by step."""
    with np.errstate(all="ignore"):
        return _curves(ctx, {label: array.mean() for label, array in _named(losses) if array.size}, "loss", False)


def gradient_sizes(ctx: Any, *gradients: Any) -> Drawing:
    """The L2 norm of each layer's gradients, by step. Keys such as `dense/kernel` and `dense/bias` are one layer."""
    squares: dict[str, float] = {}
    for label, array in _named(gradients):
        layer = label.rpartition("/")[0] or label
        with np.errstate(all="ignore"):
            squares[layer] = squares.get(layer, 0.0) + float(np.square(array).sum())
    return _curves(ctx, {layer: math.sqrt(total) for layer, total in squares.items()}, "gradient norm", True)


def _histograms(values: Any, title: str) -> Drawing:
    def draw(figure: Any) -> None:
        named = list(_named(values))
        shown = named[:_MAX_PANELS]
        columns = max(min(len(shown), _COLUMNS), 1)
        rows = max(math.ceil(len(shown) / columns), 1)
        figure.set_size_inches(max(2.6 * columns, 4), 0.4 + 2 * rows)
        figure.suptitle(f"{title} (the first {len(shown)} of {len(named)})" if len(named) > len(shown) else title)
        for number, (label, array) in enumerate(shown, 1):
            axes = figure.add_subplot(rows, columns, number)
            finite = array[np.isfinite(array)]
            if finite.size:
                low = finite.min()
                high = finite.max()
                margin = max(abs(low), abs(high), 1e-30) * 1e-6 if high > low else max(abs(low), 1) / 2
                axes.stairs(*np.histogram(finite, _BINS, (low - margin, high + margin)), fill=True)
            if bad := array.size - finite.size:
                axes.set_title(f"{_literal(label)}\n{bad:,} not finite", fontsize="small", color=_BAD)
            else:
                axes.set_title(_literal(label), fontsize="small")
            axes.tick_params(labelsize="x-small")

    return draw


def weight_histograms(ctx: Any, *weights: Any) -> Drawing:
    """The present distribution of each input."""
    return _histograms(weights, "weights")


def activation_histograms(ctx: Any, *activations: Any) -> Drawing:
    """The distribution of each input over the last batch."""
    return _histograms(activations, "activations")
