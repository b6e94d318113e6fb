"""The exceptions and warnings that eagerdbg raises."""

from pathlib import Path
from typing import Any


class EagerdbgError(Exception):
    """Base of our errors. The command line prints one as a single line and exits with 2."""


class UsageError(EagerdbgError, ValueError):
    """An argument or a flag cannot be used as given."""


class TraceError(EagerdbgError):
    """A trace cannot be found, read or written."""


class UnknownNameError(EagerdbgError, LookupError):
    """The trace has no op, tensor or file of that name."""


class ValueNotKeptError(EagerdbgError):
    """The recording did not keep this tensor's value."""


class OutputSpecError(EagerdbgError, TypeError):
    """A tf.data function returned something that does not fit its stage's element spec."""


class UnsupportedVersionError(EagerdbgError, RuntimeError):
    """This TensorFlow or Keras lacks a private part that a feature stands on."""


class MissingExtraError(EagerdbgError, ImportError):
    """A feature needs a package that is not installed."""


class NonFiniteError(EagerdbgError, FloatingPointError):
    """A guard found a NaN or an infinity in the loss or the state, and has put back the last good state."""

    def __init__(self, message: str, finding: Any = None, trace_path: Path | None = None, step: int | None = None):
        super().__init__(message)
        #: What `eagerdbg.why` says of the recorded step.
        self.finding = finding
        #: The run's folder, which also holds batch.npz and state.npz.
        self.trace_path = trace_path
        self.step = step


class EagerdbgWarning(UserWarning):
    """Base of our warnings."""


class DivergenceWarning(EagerdbgWarning):
    """Under the debugger, a function gives other values than it does without."""


class UntraceableWarning(EagerdbgWarning):
    """A tf.data function works only in debug mode."""


class NotDebuggedWarning(EagerdbgWarning):
    """A dataset, or one of its functions, is out of debug mode's reach."""


class RecordingWarning(EagerdbgWarning):
    """The recording keeps less than was asked for."""
