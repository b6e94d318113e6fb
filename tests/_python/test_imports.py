import gc
import importlib
import sys
import uuid

import pytest

from eagerdbg._python import imports
from eagerdbg._python.patches import Patches


@pytest.fixture
def modules(tmp_path, monkeypatch):
    """The names of two modules that import each other, as TensorFlow and Keras do."""
    names = [f"module_{uuid.uuid4().hex}" for _ in range(2)]
    for name, other in (names, reversed(names)):
        (tmp_path / f"{name}.py").write_text(f"import {other}\ncomplete = True\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield names
    for name in names:
        sys.modules.pop(name, None)


@pytest.mark.parametrize("first", [0, 1])
def test_the_action_runs_once_when_the_module_and_its_importer_are_complete(modules, first):
    seen = []

    def look():
        seen.append([hasattr(sys.modules[name], "complete") for name in modules])

    imports.when_imported(modules[0], look, Patches(), importers=(modules[1], "never_imported"))
    assert seen == []
    importlib.import_module(modules[first])
    assert seen == [[True, True]]


def test_an_action_that_was_undone_does_not_run_and_a_late_one_runs_at_once(modules):
    seen, patches = [], Patches()
    imports.when_imported(modules[0], lambda: seen.append("undone"), patches)
    patches.undo()
    importlib.import_module(modules[0])
    imports.when_imported(modules[0], lambda: seen.append("late"), patches)
    assert seen == ["late"]


def test_waiting_over_and_over_for_a_module_that_never_comes_keeps_nothing(modules):
    def count_after(times):
        for _ in range(times):
            with Patches() as patches:
                imports.when_imported(modules[0], print, patches)
        gc.collect()
        return len(gc.get_objects())

    before = count_after(1)
    assert count_after(500) - before < 100
