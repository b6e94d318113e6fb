"""What a breakpoint that never matches, and a live plot, cost an eager training step."""

import contextlib
import functools
import tempfile

from bench_recorder import mlp
from timing import in_turns, seconds, side_by_side

import eagerdbg
from eagerdbg import tdb

ROUNDS = 40


@contextlib.contextmanager
def plain():
    yield mlp()


@contextlib.contextmanager
def breaking_on(what):
    step = mlp()
    with eagerdbg.break_on(what):
        yield step


def breakpoints():
    programs = {
        "plain": plain,
        "a predicate on the op's type": functools.partial(breaking_on, lambda op: op.type == "Erf"),
        "has_inf_or_nan": functools.partial(breaking_on, "has_inf_or_nan"),
    }
    return side_by_side(programs, ROUNDS)


def plots():
    """A figure is rendered by the clock, so the turns are long enough for a few renderings."""
    step = mlp()

    def plotted():
        step()
        tdb.plot_op(tdb.loss_curve, [1.0])

    plotted()
    times = in_turns({"plain": lambda: seconds(step, 200), "loss_curve": lambda: seconds(plotted, 200)}, rounds=5)
    tdb.reset()
    return times


with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    for times in breakpoints(), plots():
        for name, time in times.items():
            print(f"{name:<30}{time * 1e3:6.2f} ms  {time / times['plain']:.2f}x")
