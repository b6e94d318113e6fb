"""`eagerdbg compare`: runs two models on one input, and finds where they part."""

import contextlib
import functools
import inspect
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

import numpy as np

from eagerdbg.cli import diff, user_code
from eagerdbg.errors import UsageError
from eagerdbg.trace.records import Array
from eagerdbg.views import diff_view
from eagerdbg.views.output import Output

HELP = "run two models on one input, and find the first layer at which they part"
_MODEL = "a .keras file, a SavedModel's folder, a .tflite file, or FILE.py:FUNCTION, which is a model or returns one"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help=_MODEL)
    parser.add_argument("b", metavar="B", help="the same")
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="FILE.npy",
        help="once for each input (default: a seeded one, made from the signature)",
    )
    diff.add_tolerances(parser, "the rounding of the dtypes", "the same")


def _array(path: str) -> Array:
    try:
        with open(path, "rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise UsageError(f"{path} is not an array that numpy.save wrote: {error}") from error


def _model_of(load: Callable[[], Any]) -> Any:
    """A function that needs no argument builds the model."""
    function = load()
    if inspect.isfunction(function) or inspect.isclass(function):
        parameters = inspect.signature(function).parameters.values()
        if all(one.default is not one.empty or one.kind is one.VAR_KEYWORD for one in parameters):
            return function()
    return function


def run(args: Namespace) -> Output:
    arrays = list(map(_array, args.input))
    loaders = {name: user_code.loader(name) for name in (args.a, args.b) if ".py:" in name or name.endswith(".py")}
    sys.argv = sys.argv[:1]

    from eagerdbg.comparison import trials

    deferred = {name: trials.Deferred(name, functools.partial(_model_of, load)) for name, load in loaders.items()}
    # What the models print must not get into the result.
    with contextlib.redirect_stdout(sys.stderr):
        found = trials.compare(deferred.get(args.a, args.a), deferred.get(args.b, args.b), arrays, args.rtol, args.atol)
    return diff_view.view(found)
