"""Runs the script that `--shrink` has written, to see that it gives the fault."""

import os
import re
import subprocess
import sys
from pathlib import Path

from eagerdbg._tf import error_text, messages
from eagerdbg.guard.step.trials import StepTrial
from eagerdbg.replay import script
from eagerdbg.trace.events import FaultKind

_SECONDS = 600
_RAISED = re.compile(r"^[\w.]+(Error|Exception)\b.*", re.MULTILINE)


def _expected(trial: StepTrial) -> list[str]:
    """What the script's last exception has to say."""
    error = trial.unchanged.error
    if error is None:
        return ["AssertionError", script.SPIKE if trial.fault is FaultKind.SPIKE else script.NOT_FINITE]
    # Fewer rows give other positions and values.
    words = re.split(r"[\d\[]", error_text.gist(messages.text_of(error)))[0]
    return [type(error).__name__, words]


def doubt_about(path: Path, trial: StepTrial) -> str | None:
    """What the script does in a process of its own, if that is not to give the fault of this trial."""
    environment = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3"}
    environment.pop("PYTHONOPTIMIZE", None)  # It fails by `assert`.
    try:
        ended = subprocess.run(
            [sys.executable, str(path)],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return f"it had not ended after {_SECONDS} seconds"
    except OSError as error:
        return f"it could not be started ({error.strerror})"
    if ended.returncode == 0:
        return "it ends without an error"
    raised = _RAISED.search(ended.stderr.rpartition("Traceback (most recent call last):")[2])
    if raised is None:
        return f"its process ends with status {ended.returncode}"
    text = raised.string[raised.start() :]
    if all(words in text for words in _expected(trial)):
        return None
    name, _, message = text.partition(": ")
    return f"it raises {name.rpartition('.')[2]}: {error_text.gist(message)[:300]}"
