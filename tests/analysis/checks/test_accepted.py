import pytest

from eagerdbg.analysis.checks import accepted
from eagerdbg.errors import UsageError


def test_the_nearest_project_adds_its_kinds_to_those_given(tmp_path):
    (tmp_path / "inner/scripts").mkdir(parents=True)
    (tmp_path / "pyproject.toml").write_text('[tool.eagerdbg]\nignore = ["starved"]')
    assert accepted.kinds([], tmp_path / "inner/scripts/train.py") == {"starved"}
    (tmp_path / "inner/pyproject.toml").write_text('[tool.eagerdbg]\nignore = ["non_finite"]')
    assert accepted.kinds(["split_leak"], tmp_path / "inner/scripts") == {"split_leak", "non_finite"}


@pytest.mark.parametrize(
    ("given", "text", "message"),
    [
        (["split_leek"], "", "'split_leek' is no kind of problem; did you mean split_leak"),
        ([], '[tool.eagerdbg]\nignore = ["?"]', r"pyproject.toml: '\?' is no kind of problem; the kinds are"),
        ([], '[tool.eagerdbg]\nignore = "starved"', "has to be a list of kinds"),
        ([], "tool = 1", "has to be a table"),
        ([], "[tool", "cannot read .*pyproject.toml"),
    ],
)
def test_a_mistake_is_named(tmp_path, given, text, message):
    (tmp_path / "pyproject.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        accepted.kinds(given, tmp_path)
