"""Dump directories and traces behind a URL, against an S3 emulator on loopback."""

import json
import os
import re
import secrets
import shutil
import time
from pathlib import Path

import fsspec
import keras
import numpy as np
import pytest
import s3fs
import tensorflow as tf
from fsspec.registry import known_implementations
from moto.server import ThreadedMotoServer
from support import ENVIRONMENT, command, elements_seen, only, python, write
from support_guard import Loop, guarding

import eagerdbg
from eagerdbg.errors import MissingExtraError, NonFiniteError, TraceError, UsageError


@pytest.fixture(scope="module")
def settings():
    """The environment that leads s3fs to the emulator, and nowhere else."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    variables = {
        # By name, as a real store is: a name is looked up in a thread pool, which Python shuts before atexit.
        "AWS_ENDPOINT_URL": f"http://localhost:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "localhost,127.0.0.1",
    }
    variables["AWS_ENDPOINT_URL_S3"] = variables["FSSPEC_S3_ENDPOINT_URL"] = variables["AWS_ENDPOINT_URL"]
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        patch.setitem(fsspec.config.conf, "s3", {"endpoint_url": variables["AWS_ENDPOINT_URL"]})
        yield variables
    s3fs.S3FileSystem.clear_instance_cache()
    server.stop()


@pytest.fixture
def s3(settings):
    return s3fs.S3FileSystem(use_listings_cache=False)


@pytest.fixture
def url(s3):
    bucket = f"bucket-{secrets.token_hex(4)}"
    s3.mkdir(bucket)
    return f"s3://{bucket}/dumps"


def runs(s3, url):
    return [f"s3://{name}" for name in s3.ls(url)] if s3.exists(url) else []


def make_nan():
    return tf.reduce_sum(tf.math.log([1.0, -1.0]))


def test_a_run_is_uploaded_at_its_end_and_read_back(s3, url):
    with eagerdbg.record(url):
        tf.abs(-1.0)
    (first,) = runs(s3, url)
    with pytest.raises(ZeroDivisionError), eagerdbg.record(url + "/") as run:
        make_nan()
        raise ZeroDivisionError
    shutil.rmtree(run.path)
    newest = f"{url}/{run.path.name}"
    assert sorted(runs(s3, url)) == sorted([first, newest])
    assert only(eagerdbg.load(url), "Log").outputs[0].shape == (2,)
    assert [op.type for op in eagerdbg.load(first).ops] == ["Abs"]
    assert command("info", url, "--json").json["path"] == newest
    assert f" in {first}" in command("lt", first).out
    assert (command("diff", first, first).status, command("diff", first, newest).status) == (0, 1)
    assert os.listdir() == []


def test_a_keras_recorder_uploads_each_fit(s3, url):
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(np.ones([1, 1]), np.ones([1, 1]), verbose=0, callbacks=[eagerdbg.keras.Recorder(url)])
    assert len(runs(s3, url)) == 1
    assert "MatMul" in {op.type for op in eagerdbg.load(url).ops}


def guarded_step(url):
    weight = tf.Variable(1.0)

    @tf.function
    def step(x):
        return weight.assign_add(tf.math.log(x))

    return eagerdbg.guard(step, [weight], url)


def test_a_guard_uploads_its_fault_and_names_the_url(s3, url):
    step = guarded_step(url)
    with pytest.raises(NonFiniteError) as caught:
        step(tf.constant(-1.0))
    (run,) = runs(s3, url)
    assert str(caught.value).endswith(f"the trace are in {run}")
    assert eagerdbg.why(url).origin.type == "Log"
    copy, written = eagerdbg.load(url).path, caught.value.trace_path
    assert copy != written
    assert (copy / "batch.npz").read_bytes() == (written / "batch.npz").read_bytes()
    assert eagerdbg.replay(url).origin.type == "Log"


def test_a_guard_keeps_only_the_last_of_the_errors_that_were_caught(s3, url):
    eagerdbg.enable_guard(url)
    try:
        for _ in range(2):
            with pytest.raises(tf.errors.InvalidArgumentError) as caught:
                list(tf.data.Dataset.from_tensor_slices(["1", "oops"]).map(tf.strings.to_number))
    finally:
        eagerdbg.disable_guard()
    (run,) = runs(s3, url)
    assert caught.value.__notes__[-1].endswith(f"The element and the trace are in {run}")


def test_the_history_is_in_the_store_while_the_run_goes_on(url):
    with guarding(dump_dir=url):
        Loop().run()
        deadline = time.monotonic() + 30
        while (rows := command("history", "loss", url, "--json").out.count('"step"')) != 12:
            assert time.monotonic() < deadline, rows
            time.sleep(0.5)
        assert command("status", url, "--json").json["state"] == "training"
    assert command("status", url, "--json").json["state"] == "ended"


def test_a_failed_upload_keeps_the_run_and_says_where(s3, capsys):
    with eagerdbg.record("s3://no-such-bucket/dumps") as run:
        make_nan()
    (said,) = [line for line in capsys.readouterr().err.splitlines() if line.startswith("eagerdbg")]
    assert said.startswith(f"eagerdbg: the upload to s3://no-such-bucket/dumps/{run.path.name} failed (")
    assert said.endswith(f"bucket does not exist); the run is kept in {run.path}")
    assert eagerdbg.why(run.path).origin.type == "Log"
    assert not s3.exists("no-such-bucket")
    shutil.rmtree(run.path)


def test_programs_upload_as_they_exit_and_leave_only_what_failed(s3, url, settings, tmp_path):
    script = f"""
        import eagerdbg, tensorflow as tf
        with eagerdbg.record("s3://no-such-bucket/dumps"):
            pass
        eagerdbg.enable_dump_debug_info("{url}-at-exit", "FULL_HEALTH")
        tf.reduce_sum(tf.math.log([1.0, -1.0]))
    """
    os.mkdir("temporary")
    environment = {**ENVIRONMENT, **settings, "TMPDIR": str(tmp_path / "temporary")}
    result = python("-m", "eagerdbg", "run", "--dump-dir", url, write("train.py", script), env=environment)
    assert result.returncode == 0, result.stderr
    assert f"next: eagerdbg why {runs(s3, url)[0]}\n" in result.stderr
    assert eagerdbg.why(url).origin.type == eagerdbg.why(f"{url}-at-exit").origin.type == "Log"
    (kept,) = re.findall(r"the run is kept in (.*)", result.stderr)
    assert {path.parent for path in Path("temporary").absolute().rglob("tfdbg_events*")} == {Path(kept)}


def test_pytest_uploads_only_failed_tests(s3, url, pytester):
    pytester.makepyfile("""
        import tensorflow as tf
        def test_passes():
            assert tf.abs(-1) == 1
        def test_fails():
            assert tf.math.log(-1.0) < 0
    """)
    result = pytester.runpytest_inprocess("--eagerdbg", "--eagerdbg-dir", url)
    (run,) = runs(s3, url)
    assert f"the trace is kept; next: eagerdbg report {run}" in result.outlines
    assert eagerdbg.why(run).origin.type == "Log"


def test_workers_meet_at_the_url_and_a_second_launch_stays_apart(s3, url, monkeypatch):
    def work(index):
        cluster = {"worker": ["localhost:1", "localhost:2"]}
        monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}))
        with eagerdbg.record(url):
            tf.abs(-1.0)

    for index in 0, 1, 1:
        work(index)
    assert [eagerdbg.load(run).workers for run in runs(s3, url)] == [["worker:0", "worker:1"], ["worker:1"]]


@pytest.mark.parametrize("name", ["../../escaped", "/{here}/escaped"])
def test_a_stored_name_cannot_lead_out_of_the_folder(name, tmp_path):
    url, memory = f"memory://{tmp_path.name}", fsspec.filesystem("memory")
    with eagerdbg.record(url) as run:
        tf.abs(-1.0)
    memory.pipe_file(f"{url}/{run.path.name}/{name.format(here=str(tmp_path).lstrip('/'))}", b"x")
    if not any(found.endswith("escaped") for found in memory.find(url)):
        pytest.skip("this release of fsspec does not list such a name")
    with pytest.raises(TraceError, match="escaped leads out of its folder"):
        eagerdbg.load(f"{url}/{run.path.name}")
    assert os.listdir() == []


def test_a_url_without_a_trace_is_one_line(url):
    result = command("why", url)
    assert result.status == 2
    assert result.err.splitlines()[-1] == f"eagerdbg: cannot read {url}: there is no trace there"


@pytest.mark.parametrize(
    "use", [eagerdbg.record, eagerdbg.load, eagerdbg.enable_dump_debug_info, eagerdbg.keras.Prompt]
)
def test_a_url_that_cannot_work_is_refused_at_the_start(use, monkeypatch):
    with pytest.raises(UsageError, match="cannot use ram://dumps: fsspec knows no ram://"):
        use("ram://dumps")
    with pytest.raises(UsageError, match="lost a slash"):
        use(Path("memory://dumps"))
    driver = {"class": "not_installed.FileSystem", "err": "Install vaultfs"}
    monkeypatch.setitem(known_implementations, "vault", driver)
    with pytest.raises(MissingExtraError, match=r"driver for vault:// is missing\. Install vaultfs"):
        use("vault://dumps")
    assert os.listdir() == []


@pytest.mark.parametrize("start", ["file://", "file://localhost", "FILE://LOCALHOST", "file:"])
def test_a_file_url_is_a_local_folder(tmp_path, start):
    with eagerdbg.record(f"{start}{tmp_path}/my%20dumps") as run:
        tf.abs(-1.0)
    assert run.path.parent == tmp_path / "my dumps"
    assert eagerdbg.load(f"{start}{tmp_path}/my%20dumps").path == run.path


def test_a_file_url_of_another_host_is_refused():
    with pytest.raises(eagerdbg.errors.UsageError, match="names the host dumps"):
        eagerdbg.record("file://dumps/today")
    assert os.listdir() == []


def test_a_source_that_is_a_url_has_it_as_its_file(debugging):
    ((_, element),) = elements_seen(tf.data.Dataset.from_tensor_slices(["ram://data/a b.txt"]))
    assert [source.file for source in element.sources] == ["ram://data/a b.txt"]
