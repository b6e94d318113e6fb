import json
from pathlib import Path

import pytest
from support import PDB, ask, ending, in_terminal, plain_text, python, write

import eagerdbg

TESTS = """
import pytest, unittest
import tensorflow as tf
import eagerdbg

def parse(text):
    return tf.strings.to_number(text)

AT_IMPORT = tf.data.Dataset.from_tensor_slices(["1", "oops"]).map(parse)

def test_passes():
    assert eagerdbg.is_debug_mode_enabled() and tf.abs(-1) == 1

class Case(unittest.TestCase):
    def test_pipeline(self):
        list(AT_IMPORT)

@pytest.fixture
def logs():
    return tf.math.log([1.0, -1.0])

def test_nan(logs):
    loss = tf.reduce_mean(logs)
    assert loss < 10

def test_plain_mistake():
    with pytest.raises(tf.errors.InvalidArgumentError):
        parse(tf.constant("expected"))
    assert 1 == 2

def test_without_ops():
    assert 1 == 2

@pytest.mark.xfail
def test_expected():
    assert tf.abs(-1) == 2
"""

ONE_BY_ONE = """
import pytest
import tensorflow as tf
import eagerdbg

@pytest.mark.eagerdbg(mode="full")
def test_marked():
    assert tf.sqrt(-1.0) == 1

def test_fixture(eagerdbg_run):
    tf.abs(1), eagerdbg_run.next_step(), tf.abs(1)
    assert eagerdbg.is_debug_mode_enabled() and eagerdbg.load(eagerdbg_run.path).ops[-1].step == 1

@pytest.mark.eagerdbg("full")
def test_without_a_keyword():
    pass

def test_neither():
    assert not eagerdbg.is_debug_mode_enabled()
    assert tf.sqrt(-1.0) == 1
"""
VERDICTS = """
import warnings
import numpy as np, pytest, tensorflow as tf

Dataset = tf.data.Dataset

def failing_generator():
    def generate():
        raise ValueError("no data")
        yield
    return Dataset.from_generator(generate, output_signature=tf.TensorSpec([]))

def test_passes_tracing_once():
    double = tf.function(lambda x: x * 2)
    double(tf.constant(1)), double(tf.constant(2))
    assert double.experimental_get_tracing_count() == 1

def test_fails_on_a_value_that_tracing_froze():
    factors = [1]
    scale = tf.function(lambda: tf.constant(factors[-1]))
    scale(), factors.append(2)
    assert scale() == 2

def test_fails_on_numpy_in_a_function():
    tf.function(lambda x: x.numpy())(tf.constant(1))

def test_fails_on_numpy_in_a_map():
    list(Dataset.range(2).map(lambda n: n.numpy()))

def test_fails_on_the_type_of_a_generators_error():
    with pytest.raises(ValueError):
        list(failing_generator())

def test_passes_with_no_warning_and_no_output(capsys):
    with warnings.catch_warnings(action="error", category=UserWarning):
        list(Dataset.range(2).map(lambda n: n + np.random.randint(1, 10**9)))
    list(failing_generator().take(1).concatenate(Dataset.from_tensors(1.0)).ignore_errors().take(1))
    assert capsys.readouterr().err == ""

class Case(tf.test.TestCase):
    def test_passes_on_the_type_of_a_generators_error(self):
        with self.assertRaisesOpError("ValueError: no data"):
            list(failing_generator())

    def test_passes_as_each_iterator_draws_the_same(self):
        noise = Dataset.range(2).map(lambda _: tf.random.uniform([]))
        self.assertAllEqual(list(noise), list(noise))
"""
WITH_PROBLEMS = """
import numpy as np, tensorflow as tf

Dataset = tf.data.Dataset

def test_certain():
    next(iter(Dataset.range(4).repeat().cache()))

def test_likely():
    list(Dataset.zip(Dataset.from_tensor_slices(np.eye(4)).skip(1), Dataset.range(4)))

def test_healthy():
    list(Dataset.range(4).cache())
"""
PLUGIN = "-p", "no:eagerdbg", "-p", "eagerdbg.pytest_plugin", "-p", "no:cacheprovider"


def test_the_flag_explains_failures_and_keeps_only_their_traces(pytester):
    pytester.makepyfile(TESTS)
    result = pytester.runpytest_inprocess(*PLUGIN, "--eagerdbg", "--show-capture=no", "--tb=short")
    result.assert_outcomes(passed=1, failed=4, xfailed=1)
    result.stdout.fnmatch_lines(
        [
            "*_ Case.test_pipeline _*",
            "found: parse/StringToNumber_1 raised InvalidArgumentError*",
            "  element row 1 of from_tensor_slices*",
            "*_ test_nan _*",
            "found: Log_0 made NaN in step 0",
            "*return tf.math.log(*",
            "the trace is kept; next: eagerdbg report eagerdbg_dumps/run-*",
            "*_ test_plain_mistake _*",
            "no recorded op raised*",
        ]
    )
    assert len(list(Path("eagerdbg_dumps").iterdir())) == 3 and not eagerdbg.is_debug_mode_enabled()
    pytester.runpytest_inprocess(*PLUGIN, "--eagerdbg", "--eagerdbg-dir=other", "-k", "passes").assert_outcomes(
        passed=1
    )
    assert not Path("other").exists()


@pytest.mark.parametrize("flags", [[], ["--eagerdbg"]])
def test_the_flag_changes_no_verdict(pytester, flags):
    pytester.makepyfile(VERDICTS)
    result = pytester.runpytest_inprocess(*PLUGIN, *flags, "--tb=line", "-rf")
    result.assert_outcomes(passed=4, failed=4, skipped=1)
    assert all("::test_fails" in line for line in result.outlines if line.startswith("FAILED"))
    assert ("DivergenceWarning: map(<lambda>) gives other values" in result.stdout.str()) == bool(flags)


def test_the_summary_lists_the_problems_of_tests_that_pass(pytester):
    pytester.makepyfile(WITH_PROBLEMS)
    result = pytester.runpytest_inprocess(*PLUGIN, "--eagerdbg")
    result.assert_outcomes(passed=3)
    result.stdout.fnmatch_lines(
        ["*= eagerdbg problems =*", "*::test_certain", "  endless_cache (certain): cache at *.py:6"], consecutive=True
    )
    result.stdout.fnmatch_lines(["*::test_likely", "  zip_out_of_step (likely): zip at *.py:9"], consecutive=True)
    assert "test_healthy" not in result.stdout.str() and not Path("eagerdbg_dumps").exists()


@pytest.mark.parametrize(
    ("level", "failed"), [("certain", ["test_certain"]), ("likely", ["test_certain", "test_likely"])]
)
def test_a_problem_that_is_sure_enough_fails_its_test_on_request(pytester, level, failed):
    pytester.makepyfile(WITH_PROBLEMS)
    _, _, reports = pytester.inline_run(*PLUGIN, "--eagerdbg-fail-on", level).listoutcomes()
    assert [report.head_line for report in reports] == failed
    assert reports[0].longreprtext.startswith("endless_cache (certain)")
    assert len(list(Path("eagerdbg_dumps").iterdir())) == len(failed)
    # This is how xdist sends a report.
    sent = pytest.TestReport._from_json(json.loads(json.dumps(reports[0]._to_json())))
    assert sent.eagerdbg_problems == reports[0].eagerdbg_problems != []


def test_the_project_can_accept_a_kind(pytester):
    pytester.makepyfile(WITH_PROBLEMS)
    pytester.makepyprojecttoml('[tool.eagerdbg]\nignore = ["endless_cache"]')
    result = pytester.runpytest_inprocess(*PLUGIN, "--eagerdbg-fail-on=certain")
    result.assert_outcomes(passed=3)
    assert "endless_cache" not in result.stdout.str() and "zip_out_of_step" in result.stdout.str()
    pytester.makepyprojecttoml('[tool.eagerdbg]\nignore = ["endless_cash"]')
    result = pytester.runpytest_inprocess(*PLUGIN, "--eagerdbg")
    assert result.ret == pytest.ExitCode.USAGE_ERROR and "did you mean endless_cache" in result.stderr.str()


def test_a_marker_or_a_fixture_does_it_for_one_test(pytester):
    pytester.makepyfile(ONE_BY_ONE)
    result = pytester.runpytest_inprocess(*PLUGIN, "--strict-markers")
    result.assert_outcomes(passed=1, failed=2, errors=1)
    assert result.stdout.str().count("found: Sqrt_0 made NaN") == 1
    assert [eagerdbg.load(run).mode for run in Path("eagerdbg_dumps").iterdir()] == ["full"]


def test_no_empty_folder_is_left_by_workers():
    pytest.importorskip("xdist")
    write("test_plain.py", "import os\ndef test():\n    os.mkdir('eagerdbg_dumps')  # As a recording does.\n")
    result = python("-m", "pytest", *PLUGIN, "--eagerdbg", "-n1", "test_plain.py")
    assert result.returncode == 0 and not Path("eagerdbg_dumps").exists()


@pytest.mark.parametrize("flags", [[], ["--eagerdbg"]])
def test_it_imports_no_tensorflow_by_itself(flags):
    write(
        "test_plain.py", 'import sys\ndef test():\n    assert not {"tensorflow", "eagerdbg.api"} & set(sys.modules)\n'
    )
    result = python("-m", "pytest", *PLUGIN, *flags, "test_plain.py")
    assert result.returncode == 0 and not Path("eagerdbg_dumps").exists()


def test_pdb_lands_in_the_map_function():
    session = in_terminal("-m", "pytest", *PLUGIN, "--eagerdbg", "--pdb", "-k", "pipeline", write("test_it.py", TESTS))
    session.expect(PDB)
    assert "test_it.py(6)parse()" in plain_text(session.before)
    assert "b'oops'" in ask(session, "p text.numpy()")
    assert "row 1 of from_tensor_slices" in ask(session, "element")
    assert "found: parse/StringToNumber_1 raised" in ask(session, "why")
    session.sendline("c")
    assert ending(session)[0] == 1
