"""Which test modules a process may leave unimported."""

import sys
from types import SimpleNamespace

import pytest

from accelci.worker.pytest_side.inert_imports import InertImports

HEADER = "import os, random, sys, unittest, warnings, pytest\nfrom pathlib import Path\n"
INERT = [
    "@pytest.mark.parametrize('n', [str(n).upper() for n in range(3)])\ndef test(n): shared.flag = 1",
    "@pytest.fixture\ndef model(): ...\nclass Test(unittest.TestCase):\n    size = len({}.keys())",
    "skip = pytest.mark.skipif('X' in os.environ or os.getenv('Y') == '1', reason='')",
    "DATA = Path(__file__).parent / os.path.join('a', 'b')",
]
WITH_EFFECTS = [
    "shared.flag = 1",
    "table['key'] = 1",
    "table.setdefault('key', 1)",
    "table |= {'key': 1}",
    "setattr(shared, 'flag', 1)",
    "def change(): shared.flag = 1\nchange()",
    "@register\ndef op(): ...",
    "class Op(Registered): ...",
    "random.random()",
    "os.environ.pop('NO_SUCH_VARIABLE', None)",
    "warnings.simplefilter('ignore', BytesWarning)",
    "import first_imported_here",
]


class Registered:
    def __init_subclass__(cls):
        cls.is_registered = True


@pytest.mark.parametrize("source", INERT + WITH_EFFECTS)
def test_a_module_is_inert_only_if_it_calls_and_changes_nothing_else(tmp_path, monkeypatch, source):
    (tmp_path / "first_imported_here.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    given = {"shared": SimpleNamespace(), "table": {}, "register": lambda f: f, "Registered": Registered}
    imports = InertImports()
    imports.execute(compile(HEADER + source, "sample.py", "exec"), given | {"__file__": "sample.py"})
    sys.modules.pop("first_imported_here", None)
    assert (bool(imports.paths), sys.getprofile()) == (source in INERT, None)
