"""What one run under a change comes to."""

import enum
from collections.abc import Callable

from eagerdbg._tf import messages

__tracebackhide__ = True


class Outcome(enum.Enum):
    #: The fault that is being looked into has come again.
    FAULT = enum.auto()
    NO_FAULT = enum.auto()
    #: Something else went wrong, which says nothing about that fault.
    COULD_NOT_RUN = enum.auto()


def of_error(again: BaseException | None, error: BaseException) -> Outcome:
    """For a run that has raised `again`. Only the types are compared, since TensorFlow's optimizer changes the text."""
    if again is None:
        return Outcome.NO_FAULT
    return Outcome.FAULT if type(again) is type(error) else Outcome.COULD_NOT_RUN


def error_of(run: Callable[..., object], *arguments: object) -> Exception | None:
    """What an op raises during the call, if one does."""
    try:
        run(*arguments)
    except messages.OP_ERRORS as error:
        return error
    return None
