"""The sandbox of `replay --with`, on programs that need no TensorFlow."""

import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import ENVIRONMENT, command, python, write

from eagerdbg._python import sandbox
from eagerdbg._python.sandbox import macos, overlay

GOLDEN_STEP = Path(__file__).parent / "golden" / "step_format_1"


@pytest.fixture(autouse=True)
def scratch(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert list(folder.iterdir()) == []


def state(folder="."):
    found = {}
    for path in Path(folder).rglob("*"):
        status = path.lstat()
        content = path.read_bytes() if stat.S_ISREG(status.st_mode) else None
        found[path] = status.st_mode, status.st_mtime_ns, status.st_ctime_ns, content
    return found


def confined(*words):
    """What a command prints in the sandbox, which has to leave this folder as it was."""
    before = state()
    try:
        with sandbox.opened() as box, (box.shared / "out").open("w+") as out:
            assert box.run(words, out.fileno()) == 0
            out.seek(0)
            return out.read()
    finally:
        assert state() == before


def make_files(root):
    for name in "a/a", "a/b/a", "a/b/c/b", "b", "c/c":
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Path(root, name).write_text(name)
    Path(root, "a/c").symlink_to("../b")
    Path(root, "c/a").symlink_to(Path(root, "a/b").absolute())


RANDOM_CHANGES = """
import os, random, shutil, sys

def put(mode, path):
    with open(path, mode) as file:
        file.write("x")

def listing(folder):
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        yield entry.path, entry.is_symlink(), os.path.exists(entry.path)
        if entry.is_dir(follow_symlinks=False):
            yield from listing(entry.path)
        elif not entry.is_symlink():
            yield open(entry.path).read(), entry.stat().st_size, entry.stat().st_mode

changes = [
    lambda a, b: put("w", a), lambda a, b: put("a", a), lambda a, b: put("r+", a), lambda a, b: put("x", a),
    lambda a, b: os.mkdir(a), lambda a, b: os.makedirs(a), lambda a, b: os.rmdir(a), lambda a, b: os.unlink(a),
    lambda a, b: shutil.rmtree(a), os.rename, os.rename, os.rename, lambda a, b: os.truncate(a, 2),
    lambda a, b: os.symlink(os.path.abspath(a), b), lambda a, b: bool(shutil.copy2(a, b)),
    lambda a, b: open(a).read(), lambda a, b: sorted(os.listdir(a)), lambda a, b: bool(os.readlink(a)),
]
os.umask(0o027)
for seed in sorted(os.listdir(sys.argv[1])):
    draw = random.Random(seed)
    os.chdir(os.path.join(sys.argv[1], seed))
    for _ in range(25):
        paths = ["/".join(draw.choices("abc", k=draw.choice([1, 1, 2, 2, 3]))) for _ in range(2)]
        change = draw.randrange(len(changes))
        try:
            print(seed, change, paths, changes[change](*map(draw.choice([str, os.path.abspath]), paths)))
        except OSError:
            print(seed, change, paths, "fails")
    print(list(listing(".")))
"""


def test_random_changes_look_to_the_program_as_real_ones_do():
    for seed in range(int(os.environ.get("SANDBOX_SEEDS", 30))):
        make_files(f"files/{seed}")
    words = sys.executable, "-c", RANDOM_CHANGES, os.path.abspath("files")
    assert confined(*words).splitlines() == subprocess.check_output(words, text=True).splitlines()


def test_a_shell_and_its_tools_work_as_they_would():
    make_files(".")
    lines = """
        echo more >> a/c; cat b; mv a old; mkdir -p new/x/y; cp -a old/b new/x; ln c/c hard; cat hard
        chmod 600 b; touch c/c; sed -i s/more/less/ b; cat b; rm -rf old/b; rm b; ln -s /dev/null b; echo gone > b
        cd c; echo here > d; cat ../c/d /proc/self/cwd/d; cd ..; find . | sort
    """
    assert confined("/bin/sh", "-ec", lines) == subprocess.check_output(["/bin/sh", "-ec", lines], text=True)


def test_a_file_of_the_user_is_not_changed_through_a_descriptor_or_a_link():
    Path("kept").write_text("kept")
    program = """
import os
fd = os.open("kept", os.O_RDONLY)
os.fchmod(fd, 0), os.utime(fd, (0, 0)), os.fchown(fd, os.getuid(), os.getgid()), os.link("kept", "hard")
for name in "hard", f"/dev/fd/{fd}":
    with open(name, "a") as file:
        file.write("!")
print(open("hard").read(), open("kept").read(), flush=True)
os.remove("kept"), os.symlink("/proc/self/comm", "kept"), open("kept", "w").close()
"""
    assert confined(sys.executable, "-c", program) == "kept! kept!\n"


def test_moving_and_linking_a_data_set_copies_none_of_it(scratch):
    Path("data").mkdir()
    Path("data/big").write_bytes(bytes(1 << 20))
    with sandbox.opened() as box:
        assert (
            box.run(["/bin/sh", "-ec", "mv data moved; ln moved/big linked; cmp linked moved/big; :> moved/big"]) == 0
        )
        assert sum(path.stat().st_size for path in scratch.rglob("*") if path.is_file()) == 0
        assert [stat.S_IMODE(path.stat().st_mode) for path in scratch.iterdir()] == [0o700]


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ("echo >> big", "it opens .*big for writing"),
        ("mkfifo pipe", "it makes the pipe"),
        ("mkdir new; cd new", "changes into the new folder"),
        ("cp /bin/true tool; ./tool", "it runs .*tool"),
    ],
)
def test_what_cannot_be_redirected_is_stopped(lines, reason, monkeypatch):
    Path("big").write_bytes(bytes(11))
    monkeypatch.setattr(overlay, "MAX_COPIED_BYTES", 10)
    with pytest.raises(sandbox.Stopped, match=reason):
        confined("/bin/sh", "-c", lines)


def tried(text):
    result = command("replay", GOLDEN_STEP, "--json", "--with", write("train.py", text))
    assert (result.status, result.json["status"], result.json["trace"]) == (3, "unknown", None)
    return result.json["cause"]


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_a_script_is_stopped_before_it_reaches_a_server(family):
    with socket.socket(family) as server:
        server.bind(("127.0.0.1", 0) if family == socket.AF_INET else "server")
        server.listen()
        server.setblocking(False)
        cause = tried(f"import socket\nsocket.socket({int(family)}).connect_ex({server.getsockname()!r})")
        assert cause.startswith("train.py was stopped: it connects to ")
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_program_may_connect_to_its_own_server():
    program = "from socket import *; s = create_server(('127.0.0.1', 0)); create_connection(s.getsockname()); print(1)"
    assert confined(sys.executable, "-c", program) == "1\n"


def test_a_script_that_does_not_get_to_its_step_could_not_be_tried():
    assert (
        tried("import os\nos._exit(0)") == "the process of train.py ended with exit code 0 before there was an answer"
    )
    program = """
import multiprocessing, os
class Answer(str): pass
def work(name): return Answer(name)
if __name__ == "__main__":
    os.mkdir("new")
    os.chdir("new")
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        raise KeyError(os.path.basename(pool.apply(work, [os.getcwd()])))
"""
    assert tried(program).endswith("train.py:8: 'new'")
    assert os.listdir() == ["train.py"]


WITHOUT_SECCOMP = """
import ctypes, os, struct, sys
number = {"x86_64": 317, "aarch64": 277}[os.uname().machine]
lines = (0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in lines))
libc = ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == 0 == libc.prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(code)))
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""


def test_the_script_is_not_started_where_the_kernel_does_not_help():
    script = write("train.py", "open('started', 'w')")
    result = python("-c", WITHOUT_SECCOMP, "-m", "eagerdbg", "replay", GOLDEN_STEP, "--with", script)
    assert result.returncode == 3 and "train.py was not started" in result.stdout
    assert os.listdir() == ["train.py"]


def test_macos_runs_a_command_only_under_a_sandbox_exec_that_confines(monkeypatch, tmp_path):
    def run():
        with sandbox.opened() as box:
            return macos.run(["/bin/sh", "-c", 'test -d "$TMPDIR" && exit 7'], box.shared.parent, box.shared, None)

    if shutil.which("sandbox-exec") is None:
        with pytest.raises(sandbox.Unavailable, match="there is no sandbox-exec"):
            run()
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    Path(write("sandbox-exec", '#!/bin/sh\nshift 4; exec "$@"')).chmod(0o755)
    with pytest.raises(sandbox.Unavailable, match="does not confine"):
        run()
    write("sandbox-exec", '#!/bin/sh\nd=${2#*=}; shift 4; "$@"; status=$?; rm -f "$d/../forbidden"; exit $status')
    assert run() == 7


def test_ending_the_command_ends_the_script_and_its_children_and_removes_the_scratch_folder(scratch):
    script = write("train.py", "import os, time\nif os.fork(): print('ready', flush=True)\ntime.sleep(600)")
    words = sys.executable, "-m", "eagerdbg", "replay", GOLDEN_STEP, "--with", script
    with subprocess.Popen(words, stdout=subprocess.PIPE, env={**ENVIRONMENT, "TMPDIR": str(scratch)}) as process:
        assert process.stdout.readline() == b"ready\n" and list(scratch.iterdir())
        process.terminate()
        # The pipe ends only when all who have it are gone.
        assert process.communicate(timeout=60)[0] == b"" and process.returncode == 128 + signal.SIGTERM
