"""Builds the native core. pyproject.toml has the rest."""

from glob import glob

from setuptools import Extension, setup

core = Extension(
    "eagerdbg._native.core",
    sources=sorted(glob("eagerdbg/_native/*.c")),
    depends=sorted(glob("eagerdbg/_native/*.h")),
    # OpenMP's pragmas let the compiler vectorise sums of floats. They need no library and start no threads.
    extra_compile_args=["-O3", "-fopenmp-simd", "-fvisibility=hidden"],
    # Without a compiler that takes it, the install goes on and the Python core runs.
    optional=True,
)
setup(ext_modules=[core])
