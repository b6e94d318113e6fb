"""The examples and the README's code run, and print what the README shows."""

import re
import runpy
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
from support import ROOT, python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
#: Part of what each example prints. The notebook is run among the tests of tdb.
PRINTS = {
    "break_on_ops.py": "[nan nan nan]",
    "breakpoint_in_map.py": "[nan nan nan]",
    "enable_debug_mode.py": "got 4\nsquaring 3\ngot 9",
    "keras_prompt.py --tensorboard": "eagerdbg tensorboard ",
    "record_a_trace.py": "Log_0:0 is not finite in step 2, on line 9",
    "train_images.py": "loss: nan",
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("script", sorted(path.name for path in (ROOT / "examples").glob("*.py")))
def test_an_example_runs(script, monkeypatch, capsys):
    (line,) = [line for line in PRINTS if line.startswith(script)]
    monkeypatch.setenv("PYTHONBREAKPOINT", "0")
    monkeypatch.setattr(sys, "argv", line.split())
    runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
    assert PRINTS[line] in capsys.readouterr().out


def steady(text):
    """Without times, and the counts that depend on the release of TensorFlow or Keras."""
    return re.sub(r"(run|replay)-[\d-]+|loss of [\d.]+|\d+s - \d+m?s/step|[\d,]+ (ops|variables)|[\d.]+ MB", "", text)


def test_the_sessions_of_the_readme_and_of_the_tutorial_are_real():
    shutil.copytree(ROOT / "examples", "examples")
    source = Path("examples/train_images.py").read_text()
    lines = source.splitlines(keepends=True)
    lines[34:35] = blocks("docs/tutorial.md", "python")
    Path("fixed.py").write_text("".join(lines))
    results = {}
    for entry in "".join(blocks("README.md", "console") + blocks("docs/tutorial.md", "console")).split("$ ")[1:]:
        typed, *shown = entry.splitlines()
        result = results[typed] = results.get(typed) or python("-m", *shlex.split(typed))
        printed = steady(result.stdout + result.stderr).splitlines()
        assert [line for line in shown if steady(line) not in printed] == []
    assert [result.returncode for result in results.values()] == [1, 1, 0, 0, 0]


@pytest.mark.parametrize("page", ["README.md", "docs/step-and-plot.md"])
def test_the_python_code_prints_what_its_comments_say(page, capsys):
    for code in blocks(page, "python"):
        exec(compile(code, "page.py", "exec"), {})
        printed = capsys.readouterr().out.splitlines()
        assert printed == re.findall(r"^ *print\(.*\)  # (.*)$", code, re.MULTILINE) != []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        file, _, anchor = target.partition("#")
        linked = page.parent / file if file else page
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], target


def test_the_way_to_install_beside_tensorflow_cpu_lists_every_other_dependency():
    wanted = tomllib.loads(Path(ROOT, "pyproject.toml").read_text())["project"]["dependencies"]
    listed = re.search(r"pip install (.*google-crc32c.*)", (ROOT / "docs/install.md").read_text())[1].split()
    assert {*listed, "tensorflow", "keras", "pdbpp"} == {re.match(r"[\w-]+", each)[0] for each in wanted}
