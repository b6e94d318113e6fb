"""Runs a script or a module as `python` itself would."""

import builtins
import importlib.machinery
import importlib.util
import os
import pkgutil
import sys
from collections.abc import Callable
from types import CodeType, ModuleType
from typing import Any

from eagerdbg.errors import UsageError

__tracebackhide__ = True


class CannotStart(UsageError):
    """There is no such program. Unlike any other error, this one is not the program's own."""


def put_first_on_path(folder: str) -> None:
    """Take the place of the folder that Python added for `eagerdbg` itself."""
    if not sys.flags.safe_path:
        sys.path[0] = folder


def _execute(module: ModuleType, get_code: Callable[[], CodeType | None]) -> None:
    _eagerdbg_stack_root = True  # Stacks are cut at the frame that has a variable of this name.
    code = get_code()
    if code is None:
        raise CannotStart(f"{module.__file__} has no Python code to run")
    vars(module).update(__builtins__=builtins, __annotations__={})
    sys.modules["__main__"] = module
    if "__mp_main__" in sys.modules:  # There `multiprocessing` finds the classes of what its workers send back.
        sys.modules["__mp_main__"] = module
    exec(code, vars(module))


def _run_spec(spec: Any) -> None:
    module = importlib.util.module_from_spec(spec)
    module.__name__ = "__main__"
    _execute(module, lambda: spec.loader.get_code(spec.name))


def check_script(path: str) -> None:
    try:
        if not os.path.isdir(path):
            open(path, "rb").close()
    except OSError as error:
        raise CannotStart(f"cannot open {path}: {error.strerror}") from error


def run_script(path: str, arguments: list[str]) -> None:
    sys.argv = [path, *arguments]
    full = os.path.abspath(path)
    if (finder := pkgutil.get_importer(full)) is not None:  # A folder or a zip file.
        if (spec := finder.find_spec("__main__")) is None:
            raise CannotStart(f"{path} has no __main__.py to run")
        put_first_on_path(full)
        return _run_spec(spec)
    put_first_on_path(os.path.dirname(os.path.realpath(path)))
    module = ModuleType("__main__")
    loader = importlib.machinery.SourceFileLoader("__main__", full)
    vars(module).update(__file__=full, __loader__=loader, __cached__=None)
    return _execute(module, lambda: compile(loader.get_data(full), full, "exec", dont_inherit=True))


def _find(name: str) -> Any:
    try:
        spec = importlib.util.find_spec(name) if name and not name.startswith(".") else None
    except ModuleNotFoundError as error:
        # An import that fails inside one of the parent packages is the program's error.
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        spec = None
    if spec is None:
        raise CannotStart(f"no module named {name}")
    return spec


def run_module(name: str, arguments: list[str]) -> None:
    sys.argv = ["-m", *arguments]
    put_first_on_path(os.getcwd())
    spec = _find(name)
    if spec.submodule_search_locations is not None:
        spec = _find(f"{name}.__main__")
    sys.argv[0] = spec.origin
    _run_spec(spec)
