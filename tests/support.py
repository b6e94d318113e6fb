"""What many tests share."""

import contextlib
import importlib.metadata
import importlib.util
import inspect
import io
import itertools
import json
import os
import re
import socket
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import nbclient
import nbformat
import numpy as np
import pexpect
import pytest
import tensorflow as tf

import eagerdbg
from eagerdbg import cli

ROOT = Path(__file__).parent.parent
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT), "TF_CPP_MIN_LOG_LEVEL": "3"}
#: The prompt that eagerdbg opens. pdb++ is not installed on Python 3.13.0.
PDB = r"\(Pdb\+\+\) " if importlib.util.find_spec("pdbpp") else r"\(Pdb\) "
untraceable = pytest.mark.filterwarnings("ignore::eagerdbg.errors.UntraceableWarning")
diverging = pytest.mark.filterwarnings("ignore::eagerdbg.errors.DivergenceWarning")
IS_KERAS_3_5 = importlib.metadata.version("keras").startswith("3.5.")


def fails_on_keras_3_5(reason):
    return pytest.mark.xfail(IS_KERAS_3_5, reason=reason, raises=AssertionError, strict=True)


def this_line():
    return inspect.currentframe().f_back.f_lineno


def plain(value):
    """An element as Python values, with dtypes and shapes, for comparing with ==."""
    if isinstance(value, tf.data.Dataset):
        return ["dataset", [plain(element) for element in value]]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return type(value).__name__, [plain(item) for item in value]
    if isinstance(value, tf.RaggedTensor):
        return ["ragged", value.dtype.name, value.to_list()]
    if isinstance(value, tf.SparseTensor):
        return ["sparse", plain(value.indices), plain(value.values), plain(value.dense_shape)]
    if value is None:
        return None
    return [value.dtype.name, value.shape.as_list(), np.asarray(value.numpy()).tolist()]


def observed(build):
    dataset = build()
    return dataset.element_spec, int(dataset.cardinality()), [[plain(e) for e in dataset.take(60)] for _ in range(2)]


def races_for_seeds(steps):
    """Whether TensorFlow's own result may vary, as these steps can leave a repeated shuffle before its end.

    Reading ahead may or may not have begun the next epoch by then, and each epoch draws a seed.
    """
    methods = " ".join(method for method, *_ in steps)
    return bool(re.search("shuffle.*repeat.*(take|apply)", methods))


def assert_same_after_other_iterators(hooks, build, steps=(), reads=(0,)):
    """An epoch is the same under `hooks` after iterators from which `reads` elements were taken, one number each."""
    if re.search("shuffle.*(repeat|cache|apply)", " ".join(method for method, *_ in steps)):
        reads = [0] * len(reads)  # Reading ahead may or may not have begun another pass, or filled the cache.

    def elements():
        tf.random.set_seed(1)
        dataset = build()
        return [[plain(element) for element in itertools.islice(iter(dataset), count)] for count in (*reads, 60)]

    expected = elements()
    with hooks:
        assert elements() == expected


def assert_same_in_both_modes(build):
    expected = observed(build)
    with eagerdbg.debug_mode():
        assert observed(build) == expected


def values(dataset):
    return [np.asarray(value).tolist() for value in dataset.as_numpy_iterator()]


def elements_seen(dataset):
    """Each element of a dataset with what `current_element` says of it."""
    seen = []

    def look(*element):
        seen.append(eagerdbg.current_element())
        return element if len(element) > 1 else element[0]

    looked_at = dataset.map(look)
    seen.clear()
    return list(zip(list(looked_at), seen, strict=True))


def notes(error):
    return "\n".join(getattr(error, "__notes__", ()))


def write(path, source):
    Path(path).write_text(textwrap.dedent(source).lstrip("\n"))
    return str(path)


def python(*arguments, **options):
    options = {"env": ENVIRONMENT, "capture_output": True, "text": True, "timeout": 240, **options}
    return subprocess.run([sys.executable, *map(str, arguments)], **options)


def two_workers(*arguments):
    """Runs Python as the two workers of a cluster on this machine. Gives each one's exit status and stderr."""
    with socket.socket() as first, socket.socket() as second:
        first.bind(("127.0.0.1", 0)), second.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]}
    direct = {name: value for name, value in ENVIRONMENT.items() if not name.lower().endswith("_proxy")}
    workers = []
    for number in range(2):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": number}})
        with open(f"worker{number}.err", "w") as stderr:
            command = [sys.executable, *arguments]
            workers.append(subprocess.Popen(command, env={**direct, "TF_CONFIG": config}, stderr=stderr))
    try:
        return [(worker.wait(240), Path(f"worker{number}.err").read_text()) for number, worker in enumerate(workers)]
    finally:
        for worker in workers:
            worker.kill()


def in_terminal(*arguments, **environment):
    environment = {**ENVIRONMENT, "TERM": "dumb", "HOME": os.getcwd(), **environment}
    return pexpect.spawn(
        sys.executable, list(map(str, arguments)), env=environment, encoding="utf-8", timeout=120, dimensions=(50, 200)
    )


def plain_text(text):
    return re.sub(r"\x1b[\[(][0-9;?]*[A-Za-z]|\x1b[=>]", "", text)


def ask(session, line, prompt=PDB):
    """What a program in a terminal prints between a command and its next prompt."""
    session.sendline(line)
    session.expect(r"\n")
    session.expect(prompt)
    return plain_text(session.before)


def ending(session):
    session.expect(pexpect.EOF)
    session.close()
    return session.exitstatus, session.signalstatus, plain_text(session.before)


def in_kernel(notebook, allow_errors=False):
    """Run a notebook, or a list of cells, in a real kernel. Gives the outputs of each code cell."""
    if isinstance(notebook, list):
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(textwrap.dedent(c)) for c in notebook])
    environment = {**ENVIRONMENT, "IPYTHONDIR": os.path.abspath("ipython")}
    nbclient.NotebookClient(notebook, timeout=240, kernel_name="python3", allow_errors=allow_errors).execute(
        env=environment
    )
    return [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} is not strict JSON"))


def command(*arguments):
    """Run an `eagerdbg` command in this process."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = cli.main(list(map(str, arguments)))
    return Result(status, out.getvalue(), err.getvalue())


def assert_command_agrees(words, folder, ask):
    """The command answers, with the status that `ask(trace)` returns in Python. An error in either is a failure."""
    result = command(*words, folder)
    assert result.status == ask(eagerdbg.load(folder)), result.err
    assert result.status != 2 and result.out, result.err
    assert "\x1b" not in result.out + result.err


def assert_command_refuses(words, folder, reason):
    """The command exits with 2, and its last line starts with this reason."""
    result = command(*words, folder)
    assert (result.status, result.out) == (2, "")
    assert result.err.splitlines()[-1].startswith(f"eagerdbg: {reason}")
    assert "\x1b" not in result.err


def status_of_why(trace):
    finding = eagerdbg.why(trace)
    if finding.status == "found" or finding.origin is not None:
        return 1
    return {"clean": 0, "unknown": 3}[finding.status]


_collective_keys = itertools.count(1000, 1000)


def mirrored():
    """With the default collective ops, whose keys two strategies in one process would share."""
    keys = {"_collective_key_base": next(_collective_keys)}
    return type("MirroredStrategy", (tf.distribute.MirroredStrategy,), keys)(["CPU:0", "CPU:1"])


def recorded(program, **options):
    with eagerdbg.record(**options) as run:
        program()
    return eagerdbg.load(run.path)


def ops_of(trace, op_type):
    return [op for op in trace.ops if op.type == op_type]


def only(trace, op_type):
    (op,) = ops_of(trace, op_type)
    return op
