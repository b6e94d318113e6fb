"""A debugger for TensorFlow's eager code and tf.data pipelines.

The public names load on first use, so that reading a trace never imports TensorFlow.
"""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from eagerdbg._python import display as _display
from eagerdbg._version import __version__ as __version__

_PUBLIC = {
    "api": [
        "break_on", "check_dataset", "compare", "current_element", "debug_mode", "diagnose", "diff",
        "disable_debug_mode", "disable_guard",
        "enable_debug_mode", "enable_guard", "follow", "guard", "is_debug_mode_enabled", "load",
        "output_spec", "record", "replay", "why",
    ],
    "_dump_debug_info": ["disable_dump_debug_info", "enable_dump_debug_info"],
    "errors": [
        "DivergenceWarning", "EagerdbgError", "NotDebuggedWarning", "RecordingWarning", "UntraceableWarning",
        "NonFiniteError",
    ],
    "trace.records": ["Element", "Health", "Op", "Source", "Tensor"],
    "trace.trace": ["Trace"],
    "trace.check_report": ["CheckReport"],
    "trace.journey": ["Journey"],
    "trace.problem": ["Problem"],
    "analysis.checks.diagnosis": ["Diagnosis"],
    "analysis.differences.result": ["Diff"],
    "analysis.why.finding": ["Finding"],
}  # fmt: skip
_MODULES = {name: module for module, names in _PUBLIC.items() for name in names}
__all__ = sorted(_MODULES)

if TYPE_CHECKING:
    from eagerdbg._dump_debug_info import *  # noqa: F403
    from eagerdbg.analysis.checks.diagnosis import Diagnosis as Diagnosis
    from eagerdbg.analysis.differences.result import Diff as Diff
    from eagerdbg.analysis.why.finding import Finding as Finding
    from eagerdbg.api import *  # noqa: F403
    from eagerdbg.errors import *  # noqa: F403
    from eagerdbg.trace.check_report import CheckReport as CheckReport
    from eagerdbg.trace.journey import Journey as Journey
    from eagerdbg.trace.problem import Problem as Problem
    from eagerdbg.trace.records import *  # noqa: F403
    from eagerdbg.trace.trace import *  # noqa: F403


class _Package(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        # Importing the package `guard` would put it in the place of the function.
        if not (name in _MODULES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package


def _html_of(value: object) -> str:
    # Only a notebook asks for this, and the views are slow to import.
    from eagerdbg.views import notebook

    return notebook.html_of(value)


def _text_of(value: object) -> str:
    from eagerdbg.views import notebook

    return notebook.text_of(value)


_display.draw_with(_html_of, _text_of)


def __getattr__(name: str) -> Any:
    if name in ("keras", "tdb"):
        return importlib.import_module(f"eagerdbg.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'eagerdbg' has no attribute {name!r}")
    return getattr(importlib.import_module(f"eagerdbg.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*__all__, *globals()})


def load_ipython_extension(shell: Any) -> None:
    """Called by `%load_ext eagerdbg`."""
    from eagerdbg import _magic

    _magic.load(shell)
