"""The search for any sign of markers in a project."""

import pytest

from accelci.execution.model.marker_use import may_use_markers


@pytest.mark.parametrize(
    ("path", "text", "arguments", "is_found"),
    [
        ("work/lib/helpers.py", "pair = pytest.mark.nproc(2)", [], True),
        ("work/test_a.py", "ranks = pytest.mark.nproc", [], True),
        ("work/test_a.py", "m = pytest.mark\n@m.nproc(2)", [], True),
        ("work/conftest.py", "getattr(pytest.mark, name)", [], True),
        ("work/test_a.py", "spawn(nprocs=2, nproc_per_node=args.nproc)", ["-k", "a"], False),
        ("work/test_a.py", "", ["--pyargs", "lib"], True),
        ("work/env/lib/a.py", "import accelci", [], False),
        ("work/.hidden/test_a.py", "pytest.mark.nproc(2)", [".hidden"], True),
        ("other/test_a.py", "pytest.mark.nproc(2)", ["../other/test_a.py::test"], True),
        ("other/test_a.py", "pytest.mark.nproc(2)", [], False),
    ],
)
def test_signs(tmp_path, path, text, arguments, is_found):
    for name, content in {"work/env/pyvenv.cfg": "", path: text}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert may_use_markers(tmp_path / "work", tmp_path / "work", arguments) == is_found
