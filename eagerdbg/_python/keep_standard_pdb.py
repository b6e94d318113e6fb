"""Gives programs the standard `pdb` back, where pdb++ was installed only as a dependency.

pdb++ has a .pth file that puts a folder with its own `pdb.py` first on `sys.path`. setup.py installs a copy of this
module beside a .pth file that runs next. So it runs whenever Python starts, and imports only what is loaded by then.

PYTEST_DONT_REWRITE: pytest would warn, in every project, that a module of a plugin was imported before it started.
"""

import os
import sys


def _was_requested(site_packages: str) -> bool:
    """Whether the user asked by name for the pdb++ in this folder."""
    for name in os.listdir(site_packages):
        if name.startswith("pdbpp-") and name.endswith(".dist-info"):
            info = os.path.join(site_packages, name)
            return os.path.exists(os.path.join(info, "REQUESTED")) and _installer(info) != b"uv"
    return True  # No installer of wheels has put it there, so it did not come with eagerdbg.


def _installer(info: str) -> bytes:
    """The tool that wrote a dist-info folder. uv marks all that it installs as requested, dependencies too."""
    try:
        with open(os.path.join(info, "INSTALLER"), "rb") as file:
            return file.read().strip()
    except OSError:
        return b""


def remove_pdbpp_from_path() -> None:
    """Take pdb++'s folder off `sys.path`, unless the user has asked for pdb++."""
    if "PDBPP_HIJACK_PDB" in os.environ:
        return
    for folder in list(sys.path):
        site_packages, name = os.path.split(folder)
        if name == "_pdbpp_path_hack" and os.path.isdir(folder) and not _was_requested(site_packages):
            sys.path.remove(folder)
