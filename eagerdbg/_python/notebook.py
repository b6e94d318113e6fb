"""Deals with the notebook kernel that the program runs in."""

import sys
from typing import Any

from eagerdbg._python.patches import Patches


def shell() -> Any:
    """The IPython shell of the Jupyter kernel that this process is, or None."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    found = get_ipython and get_ipython()
    return found if getattr(found, "kernel", None) is not None else None


def mend_debugger(patches: Patches) -> None:
    """Make `breakpoint()` and `%debug` open IPython's debugger."""
    if "IPython" not in sys.modules:
        return
    import pdb

    # pdb++ keeps this property's value under a name that IPython 9's subclass makes read-only.
    for owner in pdb.Pdb.__mro__ if sys.version_info < (3, 13) else ():
        if isinstance(vars(owner).get("curframe_locals"), property):
            patches.set(owner, "curframe_locals", {})
    # A kernel hands `breakpoint()` to its visual debugger, which ignores it unless it has been switched on.
    debugpy, hook = sys.modules.get("debugpy"), getattr(sys.breakpointhook, "__module__", None) or ""
    if shell() is not None and debugpy is not None and "pydevd" in hook and not debugpy.is_client_connected():
        patches.set(sys, "breakpointhook", pdb.set_trace)
