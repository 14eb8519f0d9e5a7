import pytest

from opcheck.reports import formats

ENTRY = '[[kernels]]\nop = "twice"\n'


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('rfc = ["a"]', "'rfc' is an unknown key. Did you mean 'rfcs'?"),
        (
            f'{ENTRY}impl = "k.py:f"\npath = ["k.py"]',
            "'kernels[1].path' is an unknown key. Did you mean 'paths'?",
        ),
        (f'{ENTRY}impl = "k.py:f"\ndtypes = ["flaot32"]', "Did you mean 'float32'?"),
        (f'{ENTRY}impl = "k.py:f"\ndtypes = []', "nothing would run"),
        (f'{ENTRY}impl = "k.py:f"\npaths = "k.py"', "must be a list of strings"),
        (f'{ENTRY}impl = "k.py:f"\npaths = ["../k.py"]', "outside the repository"),
        (f'{ENTRY}impl = "k.py:f"\npaths = ["!k.py"]', "A pattern is"),
        (f'{ENTRY}impl = "k.py:f"\nbuild = " "', "'kernels[1].build' cannot be"),
        (f'{ENTRY}impl = "k.py"', "names no function"),
        (f'{ENTRY}backend = "native"', "'kernels[1].paths' is missing"),
        (f'{ENTRY}paths = ["k.py"]', "'kernels[1].impl' is missing"),
        ('[[kernels]]\nimpl = "k.py:f"', "'kernels[1].op' is missing"),
        ('[kernels]\nop = "twice"', "[[kernels]]"),
        (f'{ENTRY}impl = "k.py:f"\nallow = ["tf23"]', "Did you mean 'tf32'?"),
        (f'{ENTRY}impl = "k.py:f"\nallow = 3', "'kernels[1].allow' must be a list of strings"),
        (f'{ENTRY}impl = "k.py:f"\nassume = "small"', "'kernels[1].assume' is wrong"),
        (f'{ENTRY}impl = "k.py:f"\nforbid = "fallback"', "needs an impl that takes torch's"),
        (f'{ENTRY}impl = "k.py:f"\nbackend = "torch"\nforbid = "x"', "[1].forbid' is wrong"),
        (f'{ENTRY}impl = "k.py:f"\nseed = "any"', "'kernels[1].seed' must be a whole number"),
        (f'{ENTRY}impl = "k.py:f"\nshape = "4x8"', "write NAME=4x4096"),
        (f'{ENTRY}impl = "k.py:f"\nshape = {{x = 4}}', "'kernels[1].shape[1]' must be a string"),
        (f'{ENTRY}impl = "k.py:f"\nscratch = "q"', "'kernels[1].scratch' goes with op ="),
        (f'{ENTRY}impl = "k.py:f"\ninputs = "k.py:g"', "'kernels[1].inputs' goes with op ="),
        ('[[kernels]]\nop = "f.py:f"\nbackend = "torch"', "'kernels[1].impl' is missing"),
        ('[[kernels]]\nop = "f.py"\nimpl = "k.py:f"', "'kernels[1].op' is 'f.py', which names no"),
        ("[speed]\nlimt = 5", "Did you mean 'limit'?"),
        ("[speed]\nlimit = 0.05", "is in percent: write 5"),
        ("[coverage]", "'coverage.reports' is missing"),
        ('[coverage]\nreports = ["c.xml"]\nminimum = 0.9', "is in percent: write 90"),
        ("version = 2", "Upgrade opcheck"),
    ],
)
def test_a_wrong_setting_is_named_with_its_remedy(project, config, message):
    project.write("opcheck.toml", config)
    outcome = project.gate(commit=False)
    assert outcome.status == 2
    assert message in outcome.error


def test_a_project_without_a_configuration_does_not_pass(project):
    project.git("rm", "-q", "opcheck.toml")
    outcome = project.gate()
    assert outcome.status == 2
    assert "found no opcheck.toml" in outcome.error


def test_a_configuration_that_lists_nothing_is_pointed_out(project):
    project.write("opcheck.toml", "")
    project.make_base()
    assert "no file is ever checked" in project.gate().notices


def test_moving_the_settings_into_pyproject_affects_nothing(project):
    config = (project.root / "opcheck.toml").read_text().replace("[[", "[[tool.opcheck.")
    project.write("pyproject.toml", f"[tool.opcheck]\n{config}")
    project.git("rm", "-q", "opcheck.toml")
    outcome = project.gate()
    assert (outcome.status, outcome.judged, outcome.notices) == (0, [], "")


def test_everything_is_new_where_the_base_has_no_readable_settings(project):
    project.write("opcheck.toml", "not TOML")
    project.make_base()
    project.configure()
    assert "its entry is new" in project.gate().text


def test_a_path_that_matches_no_file_is_pointed_out(project):
    project.configure(paths='["kernel/*.py"]')
    project.make_base()
    assert "'kernel/*.py' in the paths of twice" in project.gate().notices


@pytest.mark.parametrize(
    ("before", "after", "notice"),
    [
        ("", 'dtypes = ["float64"]', "`dtypes` lists only float64, and leaves out float32"),
        ('modes = ["eager"]', "", "`modes` is gone"),
        ('bounds = "tight"', "", "from tight to standard"),
        ("", 'level = "quick"', "from standard to quick"),
        ("", 'allow = "flush-to-zero"', "it now allows flush-to-zero"),
        ('allow = ["approximate=1e-4"]', 'allow = ["approximate=0.01"]', "0.01, up from 0.0001"),
        ("", 'assume = ["finite"]', "it now assumes finite inputs"),
        ("deterministic = true", "", "need no longer be deterministic"),
        ("batch_invariant = true", "", "need no longer be batch-invariant"),
        ("shape = {x = [4, 8]}", "", "`shape` no longer lists x=4x8"),
        ('build = "true"', "", "no longer built"),
        ("[speed]", "speed = false\n[speed]", "speed is no longer checked"),
        ("[speed]", "[speed]\nlimit = 50", "allows 50% slower, up from 5%"),
        ("[speed]", "", "turns off the speed check"),
        ("", '[lint]\nignore = ["section-missing"]', "linter's settings: ignore"),
        ('[coverage]\nreports = ["c"]', "", "turns off the coverage check"),
        ('[coverage]\nreports = ["c"]', '[coverage]\nreports = ["c"]\nminimum = 50', "90% to 50%"),
        (
            '[coverage]\nreports = ["c"]',
            '[coverage]\nreports = ["c"]\nexclude = ["kernels"]',
            "takes kernels/twice.py out of the coverage check",
        ),
    ],
)
def test_a_change_that_asks_less_is_pointed_out(project, before, after, notice):
    project.configure(before)
    project.make_base()
    project.configure(after)
    assert notice in "\n".join(project.gate().result.loosenings)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", 'dtypes = ["float32", "float64"]\ndevices = ["cpu"]\nmodes = ["eager"]'),
        ('allow = ["tf32", "approximate=0.1"]', 'allow = "approximate=0.01"\ndeterministic = true'),
    ],
)
def test_a_change_that_asks_as_much_or_more_is_not_for_review(project, before, after):
    project.configure(before)
    project.make_base()
    project.configure(after)
    assert project.gate("--strict").verdict == (0, "PASS")


def test_a_file_that_paths_cease_to_cover_is_pointed_out(project):
    project.write("kernels/twice.txt", "")
    project.make_base()
    project.configure(paths='["kernels/twice.py"]')
    assert "`paths` no longer covers kernels/twice.txt" in project.gate().notices


@pytest.mark.parametrize("name", formats.FORMATS)
def test_every_format_shows_the_failure_and_keeps_the_exit_status(project, name):
    project.kernel("print('noise')", "raise ValueError('out of order')")
    done = project.invoke("gate", "--base", "main", "--format", name, "--output", "out/report")
    assert (done.exit_code, done.stdout) == (1, "")
    assert done.stderr.startswith("FAIL 1 of 1 step failed")
    assert "out of order" in (project.root / "out/report").read_text()


def test_what_a_build_prints_cannot_steer_a_terminal_or_a_runner(project):
    project.write("noise", "\x1b[2J\n::error::made up\n")
    project.configure('build = "cat noise; false"')
    text = project.gate().text
    assert "\x1b" not in text
    assert "| ::error::made up" in text
