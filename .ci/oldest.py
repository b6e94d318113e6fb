"""Prints constraints for pip that hold each requirement in pyproject.toml at its lower bound."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
groups = {"dependencies": project["dependencies"], **project["optional-dependencies"]}
del groups["lint"]
for group, requirements in groups.items():
    for requirement in requirements:
        if bound := re.match(r"([\w-]+)>=([\d.]+)", requirement):
            print(f"{bound[1]}=={bound[2]}")
        elif group != "test":
            sys.exit(f"{requirement} needs a lower bound in pyproject.toml")
