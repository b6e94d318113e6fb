"""The start-up hook's choice. .ci/check-install tries it in real installs."""

import sys

import pytest

from eagerdbg._python import keep_standard_pdb


@pytest.mark.parametrize(
    ("files", "variable", "stays"),
    [
        ({"INSTALLER": "pip\n"}, None, False),
        ({"INSTALLER": "pip\n"}, "1", True),
        ({"INSTALLER": "pip\n", "REQUESTED": ""}, None, True),
        ({"REQUESTED": ""}, None, True),
        ({"INSTALLER": "uv", "REQUESTED": ""}, None, False),
        ({}, None, True),
    ],
)
def test_pdbpp_stays_on_the_path_only_if_it_was_asked_for(files, variable, stays, tmp_path, monkeypatch):
    folder = tmp_path / "_pdbpp_path_hack"
    folder.mkdir()
    info = tmp_path / "pdbpp-0.12.1.dist-info"
    for name, text in files.items():
        info.mkdir(exist_ok=True)
        (info / name).write_text(text)
    monkeypatch.delenv("PDBPP_HIJACK_PDB", raising=False)
    if variable:
        monkeypatch.setenv("PDBPP_HIJACK_PDB", variable)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [str(folder), "other"])
        keep_standard_pdb.remove_pdbpp_from_path()
        left = sys.path
    assert left == [str(folder)] * stays + ["other"]


def test_pytest_does_not_warn_that_the_hook_was_imported_before_it(pytester):
    pytester.makepyfile("def test_nothing(): pass")
    pytester.runpytest_subprocess("-W", "error::pytest.PytestAssertRewriteWarning").assert_outcomes(
        passed=1, warnings=0
    )
