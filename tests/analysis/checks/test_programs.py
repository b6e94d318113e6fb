"""`diagnose` names the one fault of a faulty program, and none in a healthy one.

benchmarks/score_diagnose.py runs all of the programs.
"""

import gc

import programs  # noqa: F401
import pytest
from support_programs import PROGRAMS

import eagerdbg

QUICK = [program for program in PROGRAMS.values() if program.quick]


@pytest.fixture(scope="module", autouse=True)
def no_layers_left_over():
    """Another test's layer of the same name would leave the line that created one in doubt."""
    gc.collect()


@pytest.mark.parametrize("program", QUICK, ids=lambda program: program.name)
def test_a_program_has_just_its_own_fault(program, tmp_path):
    diagnosis = eagerdbg.diagnose(program.record(tmp_path))
    assert [each.kind for each in diagnosis.problems] == ([program.kind] if program.kind else [])
    assert [each for each in diagnosis.not_checked if each.reason.startswith("a bug")] == []
    if program.marked_line:
        (problem,) = diagnosis.problems
        assert (problem.file, problem.line) == (program.run.__code__.co_filename, program.marked_line)
