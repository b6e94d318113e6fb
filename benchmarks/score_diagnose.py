"""Counts how often `diagnose` is right on the programs in tests/. Given a folder, it keeps their traces there."""

import collections
import importlib
import sys
import tempfile
from pathlib import Path

import eagerdbg

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))


def main(folder: Path) -> None:
    for module in ("programs_faulty", "programs_healthy", "programs_later"):
        importlib.import_module(module)
    counts: collections.Counter[str] = collections.Counter()
    for program in importlib.import_module("support_programs").PROGRAMS.values():
        if not (folder / program.name).exists():
            program.record(folder)
        problems = eagerdbg.diagnose(folder / program.name).problems
        kinds = [each.kind for each in problems]
        if program.kind:
            counts["faulty"] += 1
            counts["  named"] += program.kind in kinds
            counts["  named, and nothing else"] += kinds == [program.kind]
        else:
            counts["healthy"] += 1
            counts["  with a certain alarm"] += any(each.certainty == "certain" for each in problems)
            counts["  with any alarm"] += bool(problems)
        if kinds != ([program.kind] if program.kind else []):
            print(f"{program.name}: {program.kind or 'healthy'}, but got {kinds}")
    for label, count in counts.items():
        print(f"{label:<28}{count}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
