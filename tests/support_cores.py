"""Chooses the core for a test."""

import contextlib
import importlib.util
import os
from unittest import mock

import pytest
from support import ENVIRONMENT

from eagerdbg.op_callbacks import cores


def skip_unless_built():
    """`.ci/run` makes sure that it is."""
    if importlib.util.find_spec("eagerdbg._native.core") is None:
        pytest.skip("the native core was not built")


@contextlib.contextmanager
def using(name, best_instructions=True):
    """In this process, and in those that `support` starts."""
    if name == "native":
        skip_unless_built()
    cores.current.cache_clear()
    try:
        with mock.patch.dict(os.environ, EAGERDBG_CORE=name), mock.patch.dict(ENVIRONMENT, EAGERDBG_CORE=name):
            if isinstance(cores.current(), cores.NativeCore):
                cores.NativeCore(best_instructions)
            yield cores.current()
    finally:
        cores.current.cache_clear()
