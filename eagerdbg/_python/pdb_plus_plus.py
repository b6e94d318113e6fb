"""Makes `breakpoint()`, `pdb.set_trace()` and `pdb.post_mortem()` open pdb++, for as long as `as_prompt` is held.

`pdb.Pdb` stays the standard class, as IPython and others build on it. pdb++ is imported at the first stop.
"""

import bdb
import functools
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from eagerdbg._python import frames, imports
from eagerdbg._python.patches import Patches, SharedPatches

__tracebackhide__ = True


def is_wanted() -> bool:
    """Whether pdb++ is installed and not switched off, and nothing has taken the standard debugger's place."""
    import pdb

    # A Jupyter kernel puts a subclass there, and so does a pdb++ that the user has asked for.
    is_standard = bdb.Bdb in pdb.Pdb.__bases__
    return is_standard and os.environ.get("PDBPP_HIJACK_PDB") != "0" and importlib.util.find_spec("pdbpp") is not None


def new_debugger() -> Any:
    """Of the kind that `breakpoint()` opens. Ctrl-C goes on ending the program."""
    debugger = importlib.import_module("pdbpp" if is_wanted() else "pdb").Pdb()
    debugger.nosigint = True
    return debugger


def _is_called_by_pdb_set_trace() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frames.owner_of(frame.f_code.co_filename) is frames.Owner.EAGERDBG:
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__") == "pdb" and frame.f_code.co_qualname == "set_trace"


def _set_trace(
    original: Callable[..., None], debugger: bdb.Bdb, frame: FrameType | None = None, **options: Any
) -> None:
    """Stands in for the method, which `from pdb import set_trace` reaches too. A program's own debugger is kept."""
    # pdb++ would drop the `commands` that Python 3.14 takes.
    if _is_called_by_pdb_set_trace() and is_wanted() and not options.get("commands"):
        return importlib.import_module("pdbpp").Pdb().set_trace(frame)
    # The method's default is its caller's frame, which would now be this one.
    return original(debugger, frame or sys._getframe(2), **options)


def _post_mortem(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    if is_wanted():
        return importlib.import_module("pdbpp").post_mortem(*args, **kwargs)
    return original(*args, **kwargs)


def _hook_pdb(patches: Patches) -> None:
    pdb = sys.modules["pdb"]
    patches.wrap(pdb.Pdb, "set_trace", _set_trace)
    patches.wrap(pdb, "post_mortem", _post_mortem)


def _keep_linecache(patches: Patches) -> None:
    """At its first prompt, pdb++ would switch `linecache.checkcache` off for good."""
    patches.set(sys.modules["pdbpp"].Pdb, "_install_linecache_wrapper", lambda debugger: None)


def _install(patches: Patches) -> None:
    imports.when_imported("pdb", functools.partial(_hook_pdb, patches), patches)
    imports.when_imported("pdbpp", functools.partial(_keep_linecache, patches), patches)


as_prompt = SharedPatches(_install)
