"""One file for each family of stages, which says all about it. `pipeline/stage.py` lists what it can say."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
