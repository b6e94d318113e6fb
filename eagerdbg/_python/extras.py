"""Imports what only an extra installs."""

import importlib
from typing import Any

from eagerdbg.errors import MissingExtraError

#: The package that each extra brings.
_PACKAGES = {"plot": "matplotlib", "notebook": "ipython", "tensorboard": "tensorboard"}


def need(module: str, extra: str, feature: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        package = _PACKAGES[extra]
        message = f"{feature} needs the extra eagerdbg[{extra}]; install it with: pip install {package}"
        raise MissingExtraError(message) from None
