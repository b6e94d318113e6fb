import re

import pytest
from support import python, write

pytest.importorskip("pdbpp")

PROGRAM = """
import linecache, sys
sys.path[:] = [folder for folder in sys.path if not folder.endswith("_pdbpp_path_hack")]
import pdb
from pdb import set_trace
from eagerdbg._python import pdb_plus_plus

def stop_in_every_way():
    breakpoint()
    pdb.set_trace()
    set_trace()
    try:
        1 / 0
    except ZeroDivisionError:
        pdb.post_mortem()
    pdb.Pdb().set_trace()
    return None

def patchable():
    return dict(vars(pdb)), pdb.Pdb.set_trace, linecache.checkcache

before = patchable()
with pdb_plus_plus.as_prompt:
    assert "pdbpp" not in sys.modules
    stop_in_every_way()
assert patchable() == before
stop_in_every_way()
"""


def test_the_prompt_is_pdbpp_only_while_it_is_held_and_a_programs_own_debugger_is_kept():
    result = python(write("stops.py", PROGRAM), input="c\n" * 10)
    assert result.returncode == 0, result.stderr
    assert re.findall(r"\((Pdb\+*)\) ", result.stdout) == ["Pdb++"] * 4 + ["Pdb"] * 6
    assert result.stdout.count("stop_in_every_way()") == 10
