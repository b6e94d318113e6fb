"""What a breakpoint that never matches, and a live plot, cost an eager training step."""

import contextlib
import functools
import tempfile

from bench_recorder import mlp, timed
from timing import in_turns

import eagerdbg
from eagerdbg import tdb

step, repeats = mlp()


def plotted():
    step()
    tdb.plot_op(tdb.loss_curve, [1.0])


def under(context, run=step, count=repeats):
    return functools.partial(timed, lambda folder: context(), run, count)


with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    step()
    contenders = {
        "plain": under(contextlib.nullcontext),
        "a predicate on the op's type": under(lambda: eagerdbg.break_on(lambda op: op.type == "Erf")),
        "has_inf_or_nan": under(lambda: eagerdbg.break_on("has_inf_or_nan")),
        # Long enough for the figure to be rendered a few times.
        "loss_curve": under(contextlib.nullcontext, plotted, 30 * repeats),
    }
    times = in_turns(contenders, rounds=7)
    tdb.reset()
for name, time in times.items():
    print(f"{name:<30}{time * 1e3:6.2f} ms  {time / times['plain']:.2f}x")
