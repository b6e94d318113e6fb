"""Deals with the notebook kernel that the program runs in."""

import linecache
import sys
from typing import Any

from eagerdbg._python.patches import Patches


def _any_shell() -> Any:
    """The IPython shell that the program runs in, be it in a kernel or in a terminal, or None."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython and get_ipython()


def shell() -> Any:
    """The IPython shell of the Jupyter kernel that this process is, or None."""
    found = _any_shell()
    return found if getattr(found, "kernel", None) is not None else None


def cell_name(path: str) -> str | None:
    """A name such as `In[3]` for the made-up file name under which IPython has compiled a cell, else None."""
    found = _any_shell()
    if found is None:
        return None
    if hasattr(found.compile, "format_code_name"):
        names = found.compile.format_code_name(path)
        return str(names[1]) if names else None
    # IPython 7 keeps the text of each such file, but not its number.
    entry = getattr(linecache, "_ipython_cache", {}).get(path)
    if entry is None:
        return None
    text = "".join(entry[2]).rstrip("\n")
    history = found.history_manager.input_hist_parsed
    for number in reversed(range(1, len(history))):
        if history[number] == text:
            return f"In[{number}]"
    return None


def mend_debugger(patches: Patches) -> None:
    """Make `breakpoint()` open IPython's debugger in a kernel."""
    if shell() is None:
        return
    import pdb

    # Where the user has made pdb++ the `pdb` module, it keeps this property's value under a name that IPython 9's
    # subclass makes read-only.
    for owner in pdb.Pdb.__mro__ if sys.version_info < (3, 13) else ():
        if isinstance(vars(owner).get("curframe_locals"), property):
            patches.set(owner, "curframe_locals", {})
    # A kernel hands `breakpoint()` to its visual debugger, which ignores it unless it has been switched on.
    debugpy = sys.modules.get("debugpy")
    hook = getattr(sys.breakpointhook, "__module__", None) or ""
    if debugpy is not None and "pydevd" in hook and not debugpy.is_client_connected():
        patches.set(sys, "breakpointhook", pdb.set_trace)
