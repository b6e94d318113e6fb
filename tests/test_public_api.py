"""Pins what programs may rely on. A line of public_api.txt that is removed or changed needs an entry in the
changelog. `python tests/test_public_api.py` prints the lines to be pinned.
"""

import argparse
import dataclasses
import inspect
from pathlib import Path
from unittest import mock

from keras.callbacks import Callback

import eagerdbg
from eagerdbg import cli, commands, errors, keras, pytest_plugin, tdb
from eagerdbg.analysis import notes
from eagerdbg.analysis.checks import diagnosis
from eagerdbg.analysis.differences import result
from eagerdbg.debugger import breakpoints
from eagerdbg.op_callbacks.recording import run
from eagerdbg.trace import check_report, journey, records

RESULTS = (
    run.Recording, diagnosis.NotChecked, notes.Note, result.Difference, result.Layer,
    check_report.StageSummary, records.OpError, records.Frame, journey.StageResult, journey.Component,
)  # fmt: skip


def signature(function):
    given = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in given.parameters.values() if each.name != "self"]
    return str(inspect.Signature(bare))


def members(cls, names=None):
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    hooks = dir(Callback) if cls.__name__ in keras.__all__ else ()
    for name in names or sorted({*fields, *vars(cls)} - {*hooks}):
        value = vars(cls).get(name)
        if not name.startswith("_"):
            yield f"{cls.__name__}.{name}{signature(value) if inspect.isfunction(value) else ''}"


def names():
    for module in (eagerdbg, keras, tdb):
        for name in sorted(module.__all__):
            value = getattr(module, name)
            is_called = inspect.isfunction(value) or module is keras
            yield f"{module.__name__}.{name}{signature(value) if is_called else ''}"
            yield from members(value) if inspect.isclass(value) else ()
    for cls in RESULTS:
        yield from members(cls)
    yield from members(breakpoints.Breakpoint, ["start", "stop"])
    for name, cls in vars(errors).items():
        if inspect.isclass(cls) and issubclass(cls, Exception):
            yield f"eagerdbg.errors.{name}: {', '.join(base.__name__ for base in cls.__bases__)}"


def flags_of(prefix, parser):
    for action in parser._actions:
        if not isinstance(action, argparse._HelpAction):
            value = "" if action.nargs == 0 else f" {{{','.join(action.choices)}}}" if action.choices else " VALUE"
            given = " ".join(action.option_strings) + value
            yield f"{prefix} {given if action.option_strings else f'<{action.dest}>' + (action.nargs or '')}"


def flags():
    for name in (*cli._OWN, *commands.NAMES):
        (subparsers,) = cli._parser(name)._actions
        parser = subparsers.choices[name]
        short = parser.prog.split()[-1]
        yield from flags_of(f"eagerdbg {name}", parser) if name == short else [f"eagerdbg {name} = {short}"]
    options = argparse.ArgumentParser()
    pytest_plugin.pytest_addoption(mock.Mock(getgroup=lambda _: mock.Mock(addoption=options.add_argument)))
    yield from flags_of("pytest", options)


def test_the_public_names_signatures_and_flags_are_the_pinned_ones():
    assert sorted([*names(), *flags()]) == sorted(Path(__file__).with_name("public_api.txt").read_text().splitlines())


def test_the_reference_page_has_every_public_name_and_command():
    page = (Path(__file__).parent.parent / "docs/reference.md").read_text()
    raised = [name for name, cls in vars(errors).items() if inspect.isclass(cls) and issubclass(cls, Exception)]
    wanted = [*eagerdbg.__all__, *keras.__all__, *tdb.__all__, *raised, *cli._OWN]
    assert [name for name in wanted if f"`{name}" not in page] == []


if __name__ == "__main__":
    print(*names(), *flags(), sep="\n")
