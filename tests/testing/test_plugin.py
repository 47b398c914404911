"""The kit, run from the command line."""

import re

import pytest

from tests.testing import faulty
from tests.testing.installing import run_kit, run_pytest

# Each fault, with a test that must fail and what that must say.
FAULTS = [
    (faulty.PaddingOffByOne, "conv/plain/float32", "is not ref's: .* elements are off"),
    (faulty.IgnoresZeroPoint, "conv/plain/quint8", "is not ref's: .* elements are off"),
    (faulty.InexactRounding, "conv/plain/qint8", r"is not ref's \(exact=True\)"),
    (faulty.WritesToInput, "clip/relu/float32", "wrote to its input 'x0'"),
    (faulty.StaleOutput, "clip/relu/float32", "wrote to a stale handle of its output"),
    (faulty.StaleInput, "clip/relu/float32", "keeps using a replaced input handle"),
    (faulty.WritesPastTheEnd, "clip/relu/float32", "wrote past the end of its output"),
    (faulty.ReadsPastTheEnd, "clip/relu/float32", "reads outside a tensor"),
    (faulty.SkipsTheTail, "clip/relu/float32", r"left 7 of the 111 .* first at \[2, 30\]"),
    (faulty.TrustsScratchToBeZero, "clip/relu/float32", "reads memory that it has not written"),
    (faulty.RepeatsItsFirstAnswer, "leave_no_trace", "is not ref's"),
    (faulty.SharesABufferBetweenCalls, "leave_no_trace", "differs between runs|elements are off"),
    (faulty.FusesWrongly, "test_a_float_graph", "is not ref's"),
    (faulty.SubTensorIsACopy, "sub_tensor_is_a_window", "elements are off"),
    (faulty.HandsEverythingBack, "takes_something", r"declines all \d+ cases"),
    (faulty.DeclinesEverything, "takes_something", r"declines all \d+ cases"),
]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """One run for all the backends, which spares starting pytest for each."""
    kinds = [faulty.Sound, *(kind for kind, _, _ in FAULTS)]
    backends = {kind.name: f"{faulty.__name__}:{kind.__name__}" for kind in kinds}
    wanted = [f"({kind.name} and {test})" for kind, test, _ in FAULTS]
    selection = " or ".join([*wanted, "sound", "(rounding and test_case)"])
    options = ["--quick", "-k", selection, "--tb=no", "-rf"]
    return run_kit(tmp_path_factory.mktemp("kit"), backends, *options).stdout


def failures(report, backend):
    return re.findall(rf"^FAILED \S*[-\[]{backend.name}[]-].*", report, re.MULTILINE)


@pytest.mark.parametrize(("backend", "test", "message"), FAULTS, ids=[f[0].name for f in FAULTS])
def test_a_planted_fault_is_caught_and_explained(report, backend, test, message):
    assert any(re.search(f"{test}.*({message})", line) for line in failures(report, backend))


def test_the_sound_backend_passes(report):
    assert "layers that sound computes" in report
    assert not failures(report, faulty.Sound)


def test_the_run_ends_with_a_table_for_each_backend(report):
    table = report.partition("layers that rounding computes")[2].splitlines()[1:]

    assert [line.split() for line in table[:3]] == [
        ["passed/cases", "float32", "quint8", "qint8"],
        ["Clip", "1/1", "FAIL", "0/1", "FAIL", "0/1"],
        ["Conv", "1/1", "FAIL", "0/1", "FAIL", "0/1"],
    ]
    assert table[3].startswith("Declined in every type: ArgReduce, Attention")
    totals = next(line for line in table if "cases passed" in line)
    assert re.fullmatch(r"2 cases passed, 4 failed, \d+ declined", totals)


@pytest.mark.parametrize(
    ("options", "message"),
    [([], "say which backend to test"), (["--backend=nil"], "no backend called 'nil'")],
)
def test_a_backend_must_be_named_and_installed(tmp_path, options, message):
    result = run_kit(tmp_path, {}, *options, "-k", "takes_something")

    assert result.returncode == pytest.ExitCode.USAGE_ERROR
    assert message in result.stdout + result.stderr


def test_other_projects_keep_their_own_option_and_import_nothing(tmp_path):
    (tmp_path / "conftest.py").write_text(
        "def pytest_addoption(parser): parser.addoption('--backend')"
    )
    (tmp_path / "test_it.py").write_text(
        "import sys\n"
        "def test_it(pytestconfig):\n"
        "    assert pytestconfig.getoption('backend') == 'sqlite'\n"
        "    assert {'graphir', 'numpy', 'pytest_graphir'} & {*sys.modules} == {'pytest_graphir'}\n"
    )

    assert "1 passed" in run_pytest(tmp_path, "--backend=sqlite").stdout


def test_pytest_does_not_recompile_graphir(tmp_path):
    # pytest marks it like this when it is installed from a wheel.
    (tmp_path / "as_wheel.py").write_text(
        "import pytest; pytest.register_assert_rewrite('graphir')"
    )
    (tmp_path / "test_it.py").write_text(
        "import graphir\ndef test_it(): assert '@pytest_ar' not in vars(graphir.tensor)"
    )

    assert "1 passed" in run_pytest(tmp_path, "-p", "as_wheel").stdout


def test_ones_own_tests_can_use_the_backend_fixture(tmp_path):
    (tmp_path / "test_it.py").write_text("def test_it(backend): assert backend == 'ref'")

    assert "1 passed" in run_pytest(tmp_path, "-p", "graphir.testing", "--backend=ref").stdout
