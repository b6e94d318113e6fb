"""Keeps a thread's ops from being taken for the program's."""

import contextlib
import threading
from collections.abc import Iterator


class _State(threading.local):
    #: While true, ops are ours rather than the program's, and nobody sees them.
    paused = False
    #: While true, the user is looking around at a stop, and not even a pipeline's functions end the pause.
    aside = False


state = _State()


@contextlib.contextmanager
def paused() -> Iterator[None]:
    before, state.paused = state.paused, True
    try:
        yield
    finally:
        state.paused = before
