"""Builds the native core and the start-up hook. pyproject.toml has the rest."""

from glob import glob
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_py import build_py

HOOK_MODULE = "_eagerdbg_keep_standard_pdb"
# Python runs .pth files in the order of their names, and this one has to follow pdbpp_hijack_pdb.pth.
HOOK_FILE = "pdbpp_hijack_pdb_undone_by_eagerdbg.pth"


class BuildWithStartupHook(build_py):
    """Adds two files to the top of site-packages, which keep pdb++ from replacing `pdb` in other programs."""

    def run(self) -> None:
        super().run()
        folder = Path(self.build_lib)
        if self.editable_mode:
            # An editable wheel takes nothing from build_lib.
            folder = Path(self.get_finalized_command("install").install_lib)
        self.copy_file("eagerdbg/_python/keep_standard_pdb.py", str(folder / f"{HOOK_MODULE}.py"))
        (folder / HOOK_FILE).write_text(f"import {HOOK_MODULE}; {HOOK_MODULE}.remove_pdbpp_from_path()\n")


core = Extension(
    "eagerdbg._native.core",
    sources=sorted(glob("eagerdbg/_native/*.c")),
    depends=sorted(glob("eagerdbg/_native/*.h")),
    # OpenMP's pragmas let the compiler vectorise sums of floats. They need no library and start no threads.
    extra_compile_args=["-O3", "-fopenmp-simd", "-fvisibility=hidden", "-pthread"],
    extra_link_args=["-pthread"],
    # Without a compiler that takes it, the install goes on and the Python core runs.
    optional=True,
)
setup(ext_modules=[core], cmdclass={"build_py": BuildWithStartupHook})
