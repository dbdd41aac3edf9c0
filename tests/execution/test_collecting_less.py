"""Later gangs collect only their own files, and the replay loads no conftest, if that changes nothing."""

from collections import Counter

from support.project import junit_outcomes
from support.suites import outcomes_by_suite, pytest_in

NOTES_IMPORT = "with open('imports', 'a') as file: file.write(__name__ + ' ')\n"
FILES = {
    "registry.py": "OPS = []",
    "test_a.py": "import registry\ndef test_a(): assert registry.OPS == ['b']",
    "test_b.py": "import registry\nregistry.OPS.append('b')\ndef test_b(): ...",
    "test_c.py": "import pytest\n@pytest.mark.xfail\ndef test_c(): ...",
    "test_d.py": "def test_d(): ...",
}
FAILS_AFTER_C = """
import pytest, sys
@pytest.fixture(scope="session", autouse=True)
def checked():
    ran = sys.argv[1]
    yield
    assert "test_c" not in ran
"""
CONFTESTS = {
    "plain": "def pytest_configure(config): config.addinivalue_line('markers', 'slow: takes long')",
    "hook": "def pytest_collection_modifyitems(items): assert len(items) == 4\n"
    "def pytest_terminal_summary(): ...",
    "option": "def pytest_addoption(parser): parser.addoption('--level')",
    "teardown": FAILS_AFTER_C,
}


def test_each_suite_has_the_outcomes_of_a_whole_collection(project):
    for suite, conftest in CONFTESTS.items():
        for name, text in {**FILES, "conftest.py": conftest}.items():
            project.write(f"{suite}/{name}", text, NOTES_IMPORT)
    arguments = {
        "plain": "--junitxml=own.xml",
        "hook": "--junitxml=own.xml",
        "option": "--junitxml=own.xml --level=2",
    }
    project.configure(
        1, **{name: pytest_in(name, arguments.get(name, ""), nproc=1, isolate="test") for name in CONFTESTS}
    )
    passed = {f"test_{name}": "passed" for name in "abcd"}
    # Only the last test of a whole suite may answer for a session fixture, so no xfail hides this one.
    expected = {**dict.fromkeys(CONFTESTS, passed), "teardown": passed | {"(pytest shutdown)": "failed"}}
    assert outcomes_by_suite(project.run()) == expected
    imports = {name: Counter((project.path / name / "imports").read_text().split()) for name in CONFTESTS}
    counts = {
        name: [found[module] for module in ("conftest", "test_b", "test_d")]
        for name, found in imports.items()
    }
    assert counts == {"plain": [5, 5, 2], "hook": [6, 5, 5], "option": [6, 5, 2], "teardown": [5, 5, 2]}
    assert all(junit_outcomes(project.path / name / "own.xml") == passed for name in arguments)


def test_a_file_whose_tests_differ_when_it_is_collected_alone_ends_the_narrowing(project):
    project.write("names.py", "SEEN = []")
    for name in "ab":
        hook = "def pytest_generate_tests(metafunc): SEEN.append(0); metafunc.parametrize('n', [len(SEEN)])"
        project.write(f"test_{name}.py", f"from names import SEEN\n{hook}\ndef test_it(n): ...")
    project.configure(1, unit=pytest_in(".", nproc=1, isolate="test"))
    assert project.run().outcomes == {"test_it[1]": "passed", "test_it[2]": "passed"}
