"""Which test modules a process may leave unimported."""

import functools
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
    "class Own: ...\nclass Test(Own):\n    sizes = list(range(3)) + [dict(a=1)]",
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
    "class Op(Base): ...",
    "class Test:\n    class Op(Base): ...",
    "def make():\n    class Op(Base): ...\n    return [Op]\nops = make()",
    "Op = type('Op', (Base,), {})",
    "compiled()",
    "size = str(compiled())",
    "list([compiled])[0]()",
    "range = compiled\nrange()",
    "class Test:\n    seed = compiled()",
]


class Base:
    pass


class Registered:
    def __init_subclass__(cls):
        cls.is_registered = True


@pytest.mark.parametrize("source", INERT + WITH_EFFECTS)
def test_a_module_is_inert_only_if_it_calls_and_changes_nothing_else(tmp_path, monkeypatch, source):
    (tmp_path / "first_imported_here.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    given = {"shared": SimpleNamespace(), "table": {}, "register": lambda f: f, "Registered": Registered}
    given |= {"Base": Base, "compiled": functools.partial([].append, 1)}  # raises no profile event
    imports = InertImports()
    imports.execute(compile(HEADER + source, "sample.py", "exec"), given | {"__file__": "sample.py"})
    sys.modules.pop("first_imported_here", None)
    assert (bool(imports.paths), sys.getprofile()) == (source in INERT, None)
