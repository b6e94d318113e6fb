"""Runs tests in debug mode under the recorder, explains those that fail, and lists the problems of the others.

pytest loads this by itself, old releases too. So it does without pluggy's new wrappers and pytest 7's stash and types.
"""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import sys
import warnings
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from eagerdbg._python import frames, imports, notices, pdb_plus_plus
from eagerdbg._python.patches import Patches
from eagerdbg.errors import EagerdbgError

if TYPE_CHECKING:
    from eagerdbg.trace.problem import Problem

__all__: list[str] = []
__tracebackhide__ = True

_FIXTURE = "eagerdbg_run"
#: The attribute of a report that has the lines for the summary. xdist sends it along with the others.
_PROBLEMS = "eagerdbg_problems"


def _is_for_all_tests(config: pytest.Config) -> bool:
    return bool(config.getoption("eagerdbg") or config.getoption("eagerdbg_fail_on"))


def _accepted(config: pytest.Config) -> frozenset[str]:
    from eagerdbg.analysis.checks import accepted

    return accepted.kinds((), config.rootpath)


def _text_of(problems: list[Problem]) -> list[str]:
    from eagerdbg.views import diagnosis_view, terminal

    return [terminal.render(line, colour=False) for line in diagnosis_view.problem_lines(problems)]


def _enter_debug_mode(patches: Patches, seed: int | None, strict: bool) -> None:
    from eagerdbg.data_mode.eager import toggle
    from eagerdbg.debugger import pdb_hooks

    if sys.modules["tensorflow"].executing_eagerly():
        patches.enter_context(toggle.debug_mode(seed, strict))
        pdb_hooks.hooks.hold(patches)


def _watch_all_tests(config: pytest.Config, patches: Patches) -> None:
    """Begins before the tests are collected, for the datasets and functions that a module makes when it is imported."""
    from eagerdbg.data_mode.eager.mode import mode
    from eagerdbg.op_callbacks.functions import traced

    def warn(original: Any, text: str, category: type[Warning], at: tuple[str, int] | None = None) -> None:
        """Straight to pytest's summary, where neither a filter nor a test that counts warnings can fail on it."""
        if mode.enabled and not mode.strict:  # The test uses eagerdbg itself.
            return original(text, category, at)
        message = warnings.WarningMessage(category(notices.printable(text)), category, *(at or frames.user_line()))
        test = next((item.nodeid for item in _debugged), "")
        arguments = {"warning_message": message, "when": "runtest", "nodeid": test, "location": None}
        config.hook.pytest_warning_recorded.call_historic(kwargs=arguments)

    def notice(original: Any, text: str) -> None:
        """To the test's report, past the output that the test may check."""
        if not (mode.strict and _debugged) or config.getoption("usepdb", False):
            return original(text)
        for item in _debugged:
            item.add_report_section("call", "eagerdbg", f"{notices.printable(text)}\n")

    _enter_debug_mode(patches, seed=None, strict=True)
    traced.hooks.hold(patches)
    patches.wrap(notices, "warn", warn)
    patches.wrap(notices, "notice", notice)


def _dump_dir(config: pytest.Config, where: str) -> str:
    """A URL, or an absolute path. A folder that is new is removed later if it is empty."""
    from eagerdbg.trace.remote import RemoteFolder

    place = RemoteFolder.at(where)
    if isinstance(place, RemoteFolder):
        return place.url
    folder = config.invocation_params.dir / place

    def remove_if_empty() -> None:
        with contextlib.suppress(OSError):
            folder.rmdir()

    # Where tests run in several processes, another may be about to write there.
    if not folder.exists() and not hasattr(config, "workerinput"):
        config.add_cleanup(remove_if_empty)
    return str(folder)


class _DebuggedTest:
    def __init__(self, item: pytest.Item, options: dict[str, Any], strict: bool) -> None:
        """`strict` is for a test that has not asked for eagerdbg, whose verdict has to be its usual one."""
        self._strict = strict
        self.patches = Patches()
        self.recording: Any = None
        self._pytest_options = item.config.option
        self.failed = self.has_passed = self.has_returned = self._keeps_trace = False
        self._folder = item.config.invocation_params.dir
        self._options = {"mode": item.config.getoption("eagerdbg_mode"), **options}
        self._dump_dir = _dump_dir(item.config, self._options.pop("dump_dir", item.config.getoption("eagerdbg_dir")))

    def start(self) -> None:
        from eagerdbg import api

        _enter_debug_mode(self.patches, self._options.pop("seed", None), self._strict)
        recording = api.record(self._dump_dir, **self._options)
        recording.uploads = False
        self.recording = recording.start()
        self.patches.on_undo(self.recording.stop)
        # pytest opens a debugger of its own making, from the class that --pdbcls names.
        if not getattr(self._pytest_options, "usepdb_cls", None) and pdb_plus_plus.is_wanted():
            self.patches.set(self._pytest_options, "usepdb_cls", ("pdbpp", "Pdb"))

    def explain(self, error: BaseException | None) -> str | None:
        """None if there is nothing to say, or to look at."""
        from eagerdbg import api
        from eagerdbg.trace.dump_dirs import DumpDir
        from eagerdbg.views import finding_view, terminal

        self.recording.stop(error)
        path = self.recording.path
        self._keeps_trace = True
        try:
            finding = api.why(path)
        except EagerdbgError as problem:
            DumpDir.of(self._dump_dir).publish(path)
            return str(problem)
        lines = [terminal.render(line, colour=False) for line in finding_view.view(finding).lines()]
        if finding.origin is None and not (finding.batch or finding.problems or self.recording.op_count):
            self._keeps_trace = False
            return None
        if finding.status == "found" and finding.origin is None and not finding.batch:
            lines = ["no recorded op raised this error, or made a NaN or an infinity that mattered"]
            lines += _text_of(list(finding.problems))
        return self.with_trace_kept(lines)

    def with_trace_kept(self, lines: list[str]) -> str:
        from eagerdbg.trace.dump_dirs import DumpDir

        self._keeps_trace = True
        path = DumpDir.of(self._dump_dir).publish(self.recording.path)
        shown = shlex.quote(path.removeprefix(f"{self._folder}{os.sep}"))
        return "\n".join([*lines, f"the trace is kept; next: eagerdbg report {shown}"])

    def problems(self, config: pytest.Config) -> list[Problem]:
        """Ends the recording."""
        from eagerdbg import api

        self.recording.stop()
        found = api.diagnose(self.recording.path).problems if self.recording.op_count else ()
        accepted = _accepted(config) if found else ()
        return [problem for problem in found if problem.kind not in accepted]

    def finish(self) -> None:
        self.patches.undo()
        if self.recording is not None and not self._keeps_trace:
            shutil.rmtree(self.recording.path, ignore_errors=True)


_debugged: dict[pytest.Item, _DebuggedTest] = {}


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("eagerdbg").addoption
    add("--eagerdbg", action="store_true", help="run each test in tf.data debug mode, and explain those that fail")
    add("--eagerdbg-mode", choices=("ops", "health", "full"), default="health", help="what to keep of each tensor")
    add("--eagerdbg-dir", default="eagerdbg_dumps", metavar="DIR", help="where the traces of failed tests go")
    fails = "as --eagerdbg, and fail a test that has a problem which is at least this sure"
    add("--eagerdbg-fail-on", choices=("certain", "likely"), help=fails)


def pytest_configure(config: pytest.Config) -> None:
    marker = "eagerdbg(seed=None, **options): as --eagerdbg, for one test; the options are those of eagerdbg.record"
    config.addinivalue_line("markers", marker)
    if _is_for_all_tests(config):
        try:
            _accepted(config)
            # Under xdist, the process that cleans up runs no test.
            _dump_dir(config, config.getoption("eagerdbg_dir"))
        except EagerdbgError as error:
            raise pytest.UsageError(str(error)) from None
        patches = Patches()
        config.add_cleanup(patches.undo)
        imports.when_tensorflow_is_imported(lambda: _watch_all_tests(config, patches), patches)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, Any, None]:
    yield
    if item in _debugged:
        _debugged.pop(item).finish()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, Any, None]:
    marker = item.get_closest_marker("eagerdbg")
    has_asked = marker is not None or _FIXTURE in getattr(item, "fixturenames", ())
    if has_asked or _is_for_all_tests(item.config):
        if marker and marker.args:
            pytest.fail('the eagerdbg marker takes only keywords, as in eagerdbg(mode="full")', pytrace=False)
        if item in _debugged:  # The test is being run again.
            _debugged[item].finish()
        test = _debugged[item] = _DebuggedTest(item, dict(marker.kwargs) if marker else {}, strict=not has_asked)
        imports.when_tensorflow_is_imported(test.start, test.patches)
    yield


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    """The report of a subtest looks like that of the test, but comes before this ends."""
    yield
    if item in _debugged:
        _debugged[item].has_returned = True


def _diagnose(item: pytest.Item, test: _DebuggedTest, report: pytest.TestReport) -> None:
    """A test that may have to fail is judged before its teardown. Others are recorded to the end."""
    fail_on = item.config.getoption("eagerdbg_fail_on")
    if report.when == "call" and test.has_returned:
        test.has_passed = report.passed and not hasattr(report, "wasxfail")
    if not test.has_passed or report.when != ("call" if fail_on else "teardown"):
        return
    problems = test.problems(item.config)
    setattr(report, _PROBLEMS, _text_of(problems))
    if failing := [problem for problem in problems if fail_on in ("likely", problem.certainty)]:
        test.failed = True
        report.outcome = "failed"
        report.longrepr = test.with_trace_kept(_text_of(failing))


def pytest_terminal_summary(terminalreporter: Any) -> None:
    reports = [report for group in terminalreporter.stats.values() for report in group if getattr(report, _PROBLEMS, 0)]
    if reports:
        terminalreporter.section("eagerdbg problems", yellow=True)
    for report in sorted(reports, key=lambda report: report.nodeid):
        terminalreporter.line(report.nodeid)
        for line in getattr(report, _PROBLEMS):
            terminalreporter.line(f"  {line}")


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    outcome = yield
    test = _debugged.get(item)
    if test is None or test.recording is None or outcome.excinfo:
        return
    report = outcome.get_result()
    if report.failed and not test.failed:
        test.failed = True
        text = None
        with notices.showing(f"the finding for {item.nodeid}"):
            text = test.explain(call.excinfo.value if call.excinfo else None)
        if text and hasattr(report.longrepr, "addsection"):
            report.longrepr.addsection("eagerdbg", text)
        elif text:
            report.sections.append(("eagerdbg", text))
    elif not test.failed:
        with notices.showing(f"the problems of {item.nodeid}"):
            _diagnose(item, test, report)


@pytest.hookimpl(tryfirst=True)
def pytest_exception_interact(node: pytest.Item | pytest.Collector, call: pytest.CallInfo[Any]) -> None:
    """The prompt's `element` looks here for the error. pytest does not put it there for a fixture or a TestCase."""
    if node in _debugged and call.excinfo and node.config.getoption("usepdb", False):
        sys.last_value = call.excinfo.value


@pytest.fixture
def eagerdbg_run(request: pytest.FixtureRequest) -> Any:
    """Run this test as --eagerdbg does. Gives the recording, with its `path` and `next_step()`."""
    import tensorflow  # noqa: F401  The recording starts with this import.

    if request.node not in _debugged:
        raise pytest.UsageError(f"{_FIXTURE} has to be an argument of the test or of one of its fixtures")
    return _debugged[request.node].recording
