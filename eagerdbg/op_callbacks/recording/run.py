"""Starts and stops the recording of one run."""

import atexit
import functools
import multiprocessing.util
import os
import socket
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import TracebackType
from typing import ParamSpec, Self, TypeVar

import tensorflow as tf

from eagerdbg._python import frames
from eagerdbg._python.patches import Patches
from eagerdbg._version import __version__
from eagerdbg.errors import UsageError
from eagerdbg.op_callbacks import cores, failed_stages, stream
from eagerdbg.op_callbacks.functions import python_body, traced
from eagerdbg.op_callbacks.recording import (
    cluster,
    function_calls,
    function_results,
    keras_fits,
    keras_inputs,
    layer_lines,
    layer_modes,
    traced_draws,
    traced_tapes,
    unasked_weights,
)
from eagerdbg.op_callbacks.recording.keeping import FaultFinder
from eagerdbg.op_callbacks.recording.recorder import Recorder
from eagerdbg.trace import events, folders
from eagerdbg.trace.dump_dirs import DumpDir
from eagerdbg.trace.formats.writer import FileSetWriter
from eagerdbg.trace.settings import Functions, Settings
from eagerdbg.training import steps

P = ParamSpec("P")
R = TypeVar("R")
_MAX_MESSAGE = 4000
_MAX_CHAIN = 5


def _message(error: BaseException) -> str:
    """TensorFlow can put a long stack before the words that matter."""
    text = str(error)
    half = _MAX_MESSAGE // 2
    return text if len(text) <= _MAX_MESSAGE else f"{text[:half]}\n...\n{text[-half:]}"


def describe_error(error: BaseException | None) -> events.RunError | None:
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return None
    place = frames.raised_at(error)
    notes = [str(note) for note in getattr(error, "__notes__", ())]
    earlier = list[str]()
    each = error.__cause__ or error.__context__
    while each is not None and len(earlier) < _MAX_CHAIN:
        earlier.append(_message(each))
        each = each.__cause__ or each.__context__
    return events.RunError(type(error).__name__, _message(error), notes, place, earlier, failed_stages.of(error))


def _keras_backend() -> str | None:
    """None unless the program has imported Keras."""
    backend = getattr(sys.modules.get("keras"), "backend", None)
    return backend.backend() if backend and hasattr(backend, "backend") else None


def new_writer(folder: Path, settings: Settings, worker: str | None = None, guarded: bool = False) -> FileSetWriter:
    """Starts the files of a run of this process. Raises OSError."""
    run = {
        **settings.describe(),
        "worker": worker,
        "argv": sys.argv,
        "pid": os.getpid(),
        "host": socket.gethostname(),
        "eagerdbg": __version__,
        "diagnosable": not guarded,
        "checks_indices": not guarded,
        "tries_pairs": not guarded,
        "notes_modes": not guarded,
        "guarded": guarded,
    }
    return FileSetWriter(folders.prefix_in(folder, worker), tf.__version__, run)


class Recording:
    """A context manager, a decorator, or an object to `start()` and `stop()`. Made by `eagerdbg.record`."""

    def __init__(
        self,
        dump_dir: folders.PathLike | DumpDir,
        settings: Settings,
        finders: Sequence[FaultFinder],
        in_place: bool = False,
        first_step: int = 0,
        uploads: bool = True,
    ) -> None:
        self._dump_dir = dump_dir
        self._settings = settings
        self._in_place = in_place
        self._finders = finders
        self._first_step = first_step
        #: If false, the caller decides whether the run is worth publishing.
        self.uploads = uploads
        self._destination = DumpDir.of(dump_dir)
        self.patches = Patches()
        self._recorder: Recorder | None = None
        self._running = False
        self._pid = os.getpid()
        self._path: Path | None = None

    @property
    def path(self) -> Path:
        """The run's folder. With a URL for a dump directory, it is the local copy."""
        if self._path is None:
            raise UsageError("the recording has no folder until it starts: use it in `with`, or call start()")
        return self._path

    @property
    def step(self) -> int:
        return self._recorder.steps.step if self._recorder else 0

    @property
    def op_count(self) -> int:
        return self._recorder.op_count if self._recorder else 0

    def next_step(self) -> None:
        """End the current step. From the first call on, Keras no longer counts steps for this recording."""
        if self._recorder is None or not self._running:
            raise UsageError("next_step() needs a running recording: use it in `with`, or call start()")
        self._recorder.steps.next_step()

    def _folder(self, member: cluster.Member | None) -> Path:
        if self._destination.remote is None:  # The working directory may have changed.
            self._destination = DumpDir.of(self._dump_dir)
        dump_dir = self._destination.local
        if self._in_place and self._destination.remote is None:
            dump_dir.mkdir(parents=True, exist_ok=True)
            taken = folders.file_sets(dump_dir)
            if not taken or (member and folders.prefix_in(dump_dir, member.name) not in taken):
                return dump_dir
        return self._destination.shared_run(member.cluster, member.name) if member else self._destination.new_run()

    def start(self) -> Self:
        """Begin a new run, unless one is under way."""
        if self._running:
            return self
        cores.current()  # A wrong choice of core leaves no folder behind.
        member = cluster.member()
        worker = member.name if member else None
        try:
            self._path = self._folder(member)
            writer = new_writer(self._path, self._settings, worker)
        except OSError as error:
            shown = self._dump_dir.local if isinstance(self._dump_dir, DumpDir) else self._dump_dir
            raise folders.cannot_write(shown, error) from error
        if member and self.uploads:  # It tells this launch from the next, even if the worker is killed.
            self._destination.claim(self._path)
        self._recorder = recorder = Recorder(writer, self._settings, self._finders)
        recorder.steps.step = self._first_step
        self._running = True
        self._pid = os.getpid()
        try:
            atexit.register(self._at_exit)
            self.patches.on_undo(lambda: atexit.unregister(self._at_exit))
            # A forked worker of multiprocessing ends without `atexit`.
            self.patches.on_undo(multiprocessing.util.Finalize(None, recorder.flush, exitpriority=0).cancel)
            recorder.begin_step()
            python_body.hooks.hold(self.patches)
            if recorder.functions is Functions.TRACED:
                traced.hooks.hold(self.patches)
            steps.count_steps(recorder.steps, self.patches)
            keras_inputs.hooks.hold(self.patches)
            layer_lines.hooks.hold(self.patches)
            function_results.install(recorder, self.patches)
            function_calls.install(recorder, self.patches)
            traced_tapes.install(recorder, self.patches)
            traced_draws.install(recorder, self.patches)
            layer_modes.install(recorder, self.patches)
            unasked_weights.install(recorder, self.patches)
            keras_fits.install(recorder, self.patches)
            stream.subscribe(recorder, self.patches)
        except BaseException as error:
            self.stop(error)
            raise
        return self

    def _at_exit(self) -> None:
        self.stop(getattr(sys, "last_value", None))

    def stop(self, error: BaseException | None = None) -> None:
        """End the run. The trace notes `error` as what ended it."""
        if self._running and self._recorder is not None:
            self._running = False
            self.patches.undo()
            if (backend := _keras_backend()) not in (None, "tensorflow"):
                self._recorder.on_event(events.OtherBackend(str(backend)))
            self._recorder.close(describe_error(error))
            if self.uploads and os.getpid() == self._pid:
                self._destination.publish(self.path)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.stop(error)

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        """Record each call of `function` as a run of its own."""

        @functools.wraps(function)
        def recorded(*args: P.args, **kwargs: P.kwargs) -> R:
            __tracebackhide__ = True
            if self._running:
                return function(*args, **kwargs)
            with self:
                return function(*args, **kwargs)

        return recorded
