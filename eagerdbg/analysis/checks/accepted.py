"""The kinds of problem that a user means, and does not want to hear of."""

import difflib
import tomllib
from collections.abc import Sequence
from pathlib import Path

from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.errors import UsageError
from eagerdbg.trace.check_report import Fault


def _check_known(given: Sequence[str], where: str) -> None:
    known = sorted({kind.value for kind in ProblemKind} | {fault.value for fault in Fault})
    for kind in given:
        if kind not in known:
            nearest = difflib.get_close_matches(kind, known, cutoff=0.5)
            hint = f"did you mean {' or '.join(nearest)}?" if nearest else f"the kinds are {', '.join(known)}"
            raise UsageError(f"{where}{kind!r} is no kind of problem; {hint}")


def _listed_in(file: Path) -> list[str]:
    try:
        setting = tomllib.loads(file.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {file}: {error}") from None
    for key in "tool", "eagerdbg":
        setting = setting.get(key, {})
        if not isinstance(setting, dict):
            raise UsageError(f"{file}: [tool.eagerdbg] has to be a table")
    listed = setting.get("ignore", [])
    if not isinstance(listed, list) or not all(isinstance(kind, str) for kind in listed):
        raise UsageError(f'{file}: ignore in [tool.eagerdbg] has to be a list of kinds, such as ["split_leak"]')
    _check_known(listed, f"{file}: ")
    return listed


def kinds(given: Sequence[str], start: Path) -> frozenset[str]:
    """Those `given`, and those that the nearest pyproject.toml at or above `start` lists."""
    _check_known(given, "")
    start = start.resolve()
    for folder in start, *start.parents:
        if (file := folder / "pyproject.toml").is_file():
            return frozenset([*given, *_listed_in(file)])
    return frozenset(given)
