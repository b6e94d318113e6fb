"""Shows the figure of a `plot_op`: in place in a notebook, or as a PNG file."""

import atexit
import contextlib
import io
import itertools
import re
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from eagerdbg._python import extras, notebook, notices
from eagerdbg._python.patches import Patches
from eagerdbg.stepping.python_ops import Context
from eagerdbg.trace import folders

__tracebackhide__ = True

FOLDER = "eagerdbg_plots"
_MIN_PERIOD_SECONDS = 1.0
#: A plot waits this many times as long as it took to render.
_WAIT_PER_RENDER = 10


class _Plots:
    def __init__(self) -> None:
        # matplotlib is not thread-safe, and graphs call from any thread.
        self.lock = threading.RLock()
        self.named: weakref.WeakSet[Plot] = weakref.WeakSet()
        #: Those whose newest figure has not been shown.
        self.waiting: set[Plot] = set()
        self._flush_hooks = Patches()

    def show_later(self, plot: "Plot") -> None:
        if not self.waiting:
            self._flush_hooks.undo()
            atexit.register(self.flush)
            self._flush_hooks.on_undo(atexit.unregister, self.flush)
            if (shell := notebook.shell()) is not None:
                shell.events.register("post_execute", self.flush)
                self._flush_hooks.on_undo(shell.events.unregister, "post_execute", self.flush)
        self.waiting.add(plot)

    def flush(self) -> None:
        """Show every plot's last figure, however soon after the one before."""
        with self.lock:
            self._flush_hooks.undo()
            for plot in list(self.waiting):
                with notices.showing(f"the plot {plot.name}"):
                    plot.show()


all_plots = _Plots()


@contextlib.contextmanager
def _new_pyplot_figures() -> Iterator[list[Any]]:
    """Collects and closes the figures that pyplot makes in the block. The program's own are left as they are."""

    def numbers() -> set[int]:
        return set(pyplot.get_fignums()) if (pyplot := sys.modules.get("matplotlib.pyplot")) else set()

    before = numbers()
    made = list[Any]()
    pyplot: Any = sys.modules.get("matplotlib.pyplot")
    if before:
        current = pyplot.gcf()
        pyplot.figure()
    try:
        with Patches() as patches:
            if pyplot is not None:
                # It would add a figure to the cell in each step, or wait for a window to be closed.
                patches.set(pyplot, "show", lambda *args, **kwargs: None)
            yield made
    finally:
        pyplot = sys.modules.get("matplotlib.pyplot")  # The block may have been the first to import it.
        for number in sorted(numbers() - before):
            made.append(pyplot.figure(number))
            pyplot.close(number)
        if before and current.number in numbers():
            pyplot.figure(current.number)


class Plot:
    def __init__(self, name: str) -> None:
        self._figures = extras.need("matplotlib.figure", "plot", "plot_op")
        self.name = stem = re.sub(r"[^\w-]+", "_", name).strip("_") or "plot"
        numbers = itertools.count(2)
        while any(plot.name == self.name for plot in all_plots.named):
            self.name = f"{stem}_{next(numbers)}"
        self._path = Path(FOLDER, f"{self.name}.png").absolute()
        self._newest: Any = None
        self._due = 0.0
        self._announced = False
        #: In a notebook, the number of the cell that shows it, and the handle of that output.
        self._display: tuple[int, Any] | None = None
        all_plots.named.add(self)

    def update(self, draw: Callable[[], Any]) -> None:
        """`draw` uses pyplot, returns a figure, or returns a function that draws on the figure it is given."""
        with all_plots.lock, notices.showing(f"the plot {self.name}"):
            with _new_pyplot_figures() as made:
                result = draw()
            returned = isinstance(result, self._figures.Figure) or (callable(result) and not hasattr(result, "figure"))
            drawn = result if returned else next((figure for figure in reversed(made) if figure.axes), None)
            if drawn is None:
                return
            self._newest = drawn
            if time.monotonic() >= self._due:
                self.show()
            else:
                all_plots.show_later(self)

    def show(self) -> None:
        started = time.monotonic()
        figure = self._newest
        png = io.BytesIO()
        all_plots.waiting.discard(self)
        if not isinstance(figure, self._figures.Figure):
            self._newest(figure := self._figures.Figure(figsize=(6.4, 3.2), layout="constrained"))
        figure.savefig(png, format="png")
        if (shell := notebook.shell()) is not None:
            # In IPython 7, `execution_count` has moved on by the time that a cell's last figure is shown.
            self._to_notebook(png.getvalue(), len(shell.history_manager.input_hist_raw))
        else:
            self._to_file(png.getvalue())
        now = time.monotonic()
        self._due = now + max(_MIN_PERIOD_SECONDS, _WAIT_PER_RENDER * (now - started))

    def _to_notebook(self, png: bytes, cell: int) -> None:
        from IPython.display import Image, display

        if self._display is not None and self._display[0] == cell:
            self._display[1].update(Image(png))
        else:
            self._display = cell, display(Image(png), display_id=True)

    def _to_file(self, png: bytes) -> None:
        try:
            self._path.parent.mkdir(exist_ok=True)
            with folders.replacing(self._path) as partial:
                partial.write_bytes(png)
            text = f"a plot is being written to {Path(FOLDER, self._path.name)}"
        except OSError as error:
            text = f"cannot write {self._path}: {error.strerror}. The program goes on"
        if not self._announced:
            self._announced = True
            notices.notice(text)


def plot_for(context: Context, name: str) -> Plot:
    """A plot lasts as long as the `ctx` of its function."""
    if not hasattr(context, "_plot"):
        context._plot = Plot(name)
    return context._plot
