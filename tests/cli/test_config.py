import pytest

from opcheck.cli.config import load_config
from opcheck.cli.gate.settings import read_settings
from opcheck.cli.output import InputError


@pytest.fixture
def project(tmp_path):
    (tmp_path / "repo" / ".git").mkdir(parents=True)
    (tmp_path / "repo" / "sub").mkdir()
    return tmp_path / "repo"


def test_the_nearest_file_with_settings_is_read(project):
    (project / "pyproject.toml").write_text("[tool.opcheck]\nrfcs = ['a']")
    (project / "sub" / "pyproject.toml").write_text("[tool.ruff]")
    config = load_config(start=project / "sub")
    assert (config.root, config.values["rfcs"]) == (project, ["a"])


def test_opcheck_toml_comes_before_pyproject_and_may_have_a_byte_order_mark(project):
    (project / "pyproject.toml").write_text("[tool.opcheck]\nrfcs = ['a']")
    (project / "opcheck.toml").write_text("version = 1\r\nrfcs = ['b']", encoding="utf-8-sig")
    assert load_config(start=project).values["rfcs"] == ["b"]


def test_the_search_stops_at_the_root_of_the_repository(project):
    (project.parent / "opcheck.toml").write_text("rfcs = ['a']")
    assert load_config(start=project / "sub").path is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kernals = []", "'kernals' is an unknown key. Did you mean 'kernels'?"),
        ("[lint]\nignor = []", "'lint.ignor' is an unknown key. Did you mean 'ignore'?"),
        ("version = 2\nnew = 1", "is 2, and this opcheck reads version 1. Upgrade opcheck."),
        ("lint = 3", "'lint' must be a table, not 3."),
        ("[lint]\nignore = 'typo'", "'lint.ignore' must be a list of strings"),
        ("[lint]\nignore = ['typos']", "cannot be 'typos'. Did you mean 'typo'?"),
        ("[lint.severity]\ntypo = 'warn'", "cannot be 'warn'. Did you mean 'warning'?"),
        ("[lint]\nstrict = 1", "must be true or false"),
        ("[lint]\nlang = 'fr'", "Choose from: en, zh."),
        ("[lint]\ntemplate = 'none.toml'", "none.toml: No such file"),
        ("rfcs = [", "is not valid TOML"),
    ],
)
def test_a_wrong_setting_is_named_with_the_remedy(project, text, message):
    (project / "opcheck.toml").write_text(text)
    with pytest.raises(InputError) as raised:
        load_config(start=project).lint_settings()
    assert message in raised.value.message


def test_an_entry_of_a_list_is_named_by_its_number(project):
    text = "[[tool.opcheck.kernels]]\nop = 'a'\n[[tool.opcheck.kernels]]\nop = 'b'\nspeed = 1"
    (project / "pyproject.toml").write_text(text)
    with pytest.raises(
        InputError, match=r"'tool.opcheck.kernels\[2\].speed' must be true or false"
    ):
        read_settings(load_config(start=project), project)
