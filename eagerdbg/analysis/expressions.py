"""Evaluates Python expressions that the user types."""

from collections.abc import Mapping
from types import CodeType
from typing import Any

import numpy as np

from eagerdbg.errors import EagerdbgError, UsageError


def compiled(text: str, shown: str | None = None) -> CodeType:
    try:
        return compile(text.strip(), "<expression>", "eval")
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"{shown or text!r} is not an expression: {getattr(error, 'msg', error)}") from None


def evaluate(code: CodeType, names: Mapping[str, Any]) -> Any:
    try:
        with np.errstate(all="ignore"):
            return eval(code, {"np": np, **names})
    except EagerdbgError:
        raise
    except Exception as error:
        raise UsageError(f"the expression raised {type(error).__name__}: {error}") from error
