"""Imports what only an extra installs."""

import importlib
from typing import Any

from eagerdbg.errors import MissingExtraError


def need(module: str, extra: str, feature: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        package = module.partition(".")[0]
        message = f"{feature} needs the extra eagerdbg[{extra}]; install it with: pip install {package}"
        raise MissingExtraError(message) from None
