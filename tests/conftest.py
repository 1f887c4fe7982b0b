import pytest

from fpverify.cli import execute


def pytest_addoption(parser):
    parser.addoption("--bits", type=int, default=6, help="test every operand of the formats up to this width")


def pytest_generate_tests(metafunc):
    if "small_format" in metafunc.fixturenames:
        bits = metafunc.config.getoption("bits")
        metafunc.parametrize("small_format", [f"e{e}m{m}" for e in range(2, 9) for m in range(2, bits - e)])


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command line in an empty folder. Gives the exit code, standard output and standard error."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        code = execute([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return run
