"""Counts how often `diagnose` is right on the programs in tests/programs/.

Given a folder, it keeps their traces there. Given that folder again, it scores them without TensorFlow.
"""

import collections
import importlib
import json
import sys
import tempfile
from pathlib import Path

import eagerdbg

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))


def record(folder: Path) -> dict[str, str | None]:
    """Gives the kind of each program's fault."""
    importlib.import_module("programs")
    programs = importlib.import_module("support_programs").PROGRAMS.values()
    for program in programs:
        if not (folder / program.name).exists():
            program.record(folder)
    return {program.name: program.kind for program in programs}


def main(folder: Path) -> None:
    labels = folder / "labels.json"
    if not labels.exists():
        labels.write_text(json.dumps(record(folder)))
    counts: collections.Counter[str] = collections.Counter()
    for name, kind in json.loads(labels.read_text()).items():
        problems = eagerdbg.diagnose(folder / name).problems
        kinds = [each.kind for each in problems]
        if kind:
            counts["faulty"] += 1
            counts["  named"] += kind in kinds
            counts["  named, and nothing else"] += kinds == [kind]
        else:
            counts["healthy"] += 1
            counts["  with a certain alarm"] += any(each.certainty == "certain" for each in problems)
            counts["  with any alarm"] += bool(problems)
        if kinds != ([kind] if kind else []):
            print(f"{name}: {kind or 'healthy'}, but got {kinds}")
    for label, count in counts.items():
        print(f"{label:<28}{count}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
