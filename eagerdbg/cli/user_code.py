"""Loads the function that an argument of the form FILE.py:FUNCTION names."""

import functools
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable
from typing import Any

from eagerdbg.cli import program
from eagerdbg.errors import UsageError


def _load(path: str, name: str) -> Callable[..., Any]:
    stem = os.path.splitext(os.path.basename(path))[0]
    loader = importlib.machinery.SourceFileLoader(f"_eagerdbg_{stem}" if stem in sys.modules else stem, path)
    spec = importlib.util.spec_from_file_location(loader.name, path, loader=loader)
    assert spec is not None
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, os.path.dirname(path))
    loader.exec_module(module)
    function = getattr(module, name, None)
    if not callable(function):
        defined = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == loader.name]
        raise UsageError(f"{os.path.basename(path)} has no function {name}; it has {', '.join(defined) or 'none'}")
    return function


def loader(target: str) -> Callable[[], Callable[..., Any]]:
    """The file is checked now, and imported when the function is first asked for."""
    path, _, name = target.rpartition(":")
    if not path or not name.isidentifier():
        raise UsageError(f"{target} does not name a function; write FILE.py:FUNCTION")
    program.check_script(path)
    return functools.partial(_load, os.path.abspath(path), name)


def lazy_function(target: str) -> Callable[..., Any]:
    load = functools.cache(loader(target))

    def function(*arguments: Any) -> Any:
        return load()(*arguments)

    function.__name__ = target.rpartition(":")[2]
    return function
