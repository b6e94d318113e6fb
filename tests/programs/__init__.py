"""Importing this registers every program on which `diagnose` is measured in `support_programs.PROGRAMS`.

A faulty program has one fault, and `# here` marks the line to name. Many healthy ones look as if they had one.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
