import re
from pathlib import Path

import pytest
from support.linting import HEADER, cases, lint, verify

from accelci.lint.policy import DEFAULT_LEVELS

HERE = Path(__file__).parent
RULES = cases((HERE / "rules.txt").read_text())
GUARDS = cases((HERE / "guards.txt").read_text())
MANUAL = (HERE.parents[1] / "docs" / "lint-rules.md").read_text()
ENTRIES = dict(re.findall(r"^## ([a-z0-9-]+)\n(.*?)(?=^## |\Z)", MANUAL, re.MULTILINE | re.DOTALL))
LEFT_OUT = """
def lists(kind):
    pin = kind in ("cuda", "npu")  #? backend-left-out
    parser.add_argument("--device", choices=["cpu", "cuda"])  #? backend-left-out
    fast = kind in ("cuda", "cpu") or kind in ("npu", "mps") or tool in ("cuda", "npu", "gcc")
def chain():
    if torch.cuda.is_available():  #? backend-left-out
        return "cuda"
    elif torch.backends.mps.is_available():
        return "mps"
    elif is_npu_available():
        return "npu"
def handled_apart(kind):
    return wait() if kind == "xpu" else kind in ("cuda", "npu")
def guarded(kind):
    if is_npu_available():
        return kind in ("cuda", "npu")
"""


@pytest.mark.parametrize("title", RULES)
def test_rules_flag_the_fault_and_not_its_look_alikes(title):
    verify(RULES[title])


@pytest.mark.parametrize("title", GUARDS)
def test_guards_are_understood(title):
    verify(GUARDS[title])


def test_every_rule_has_a_case_and_an_entry_in_the_manual():
    tested = re.findall(r"#[!?] ([\w-]+)", "".join([*RULES.values(), LEFT_OUT]))
    assert {*tested, "unreadable-file"} == set(DEFAULT_LEVELS)
    assert list(ENTRIES) == list(DEFAULT_LEVELS)
    assert {name: entry.split()[0].strip("*.").lower() for name, entry in ENTRIES.items()} == DEFAULT_LEVELS


@pytest.mark.parametrize("rule", [name for name in ENTRIES if name != "unreadable-file"])
def test_the_manuals_examples_are_flagged_before_and_clean_after(rule):
    before, after = re.search(r"# Before\n(.*)# After\n(.*)```", ENTRIES[rule], re.DOTALL).groups()
    settings = {"backends": ["cuda", "xpu"]} if rule == "backend-left-out" else {}
    assert [finding.rule for finding in lint(HEADER + before, **settings)] == [rule]
    assert lint(HEADER + "import accelci.device\n" + after, **settings) == []


def test_a_list_of_device_types_must_hold_the_named_backends():
    verify(LEFT_OUT, backends=["cuda", "rocm", "xpu", "cpu"])
    assert lint(HEADER + LEFT_OUT) == lint(HEADER + LEFT_OUT, backends=["cuda", "rocm"]) == []


def test_cuda_is_right_on_rocm():
    code = 'x.cuda()\ntorch.cuda.init()\ntorch.autocast("cuda")\ndist.init_process_group("nccl")\n'
    code += 'env["CUDA_VISIBLE_DEVICES"] = ids\nx.to(torch.cuda.current_device())\nassert x.is_cuda'
    assert lint(HEADER + code, backends=["cuda", "rocm"]) == []
    found = lint(HEADER + code, backends=["cuda", "xpu"])
    assert [finding.why.endswith("ffects xpu.") for finding in found] == [True] * 7


@pytest.mark.parametrize(
    ("guarded", "backend", "expected"),
    [
        ("mps", "npu", ["warning"]),
        ("mps", "mps", []),
        ("npu", "npu", []),
        ("npu", "mlu", ["warning"]),
        ("npu", "xpu", ["advice"]),
        ("npu", "rocm", []),
    ],
)
def test_float64_matters_on_the_backends_that_lack_it_and_have_no_guard(guarded, backend, expected):
    code = f"kind = torch.float32 if x.device.type == {guarded!r} else torch.float64\nx.to(x.device, kind)"
    assert [finding.severity for finding in lint(HEADER + code, backends=[backend])] == expected


@pytest.mark.parametrize(("checked", "count"), [("where", 0), ("stream", 1)])
def test_checking_the_device_for_none_does_not_weaken_a_guard(checked, count):
    code = f"small = {checked} is not None and where.type == 'npu'\n"
    code += "x.to(device=where, dtype=torch.float32 if small else torch.float64)"
    assert len(lint(HEADER + code, backends=["npu"])) == count


@pytest.mark.parametrize("code", ["net.to(0)", "net.to(acc.current_device())"])
@pytest.mark.parametrize(
    ("backends", "min_torch", "expected"),
    [
        (["cuda", "xpu"], "2.4.1", ["warning"]),
        (["cuda", "npu"], "2.2", ["warning"]),
        (["cuda", "npu", "mlu"], "2.3", []),
        (["cuda", "xpu"], None, ["advice"]),
        (["cuda", "xpu"], "2.10", []),
        (["cuda", "cpu"], "2.10", ["warning"]),
        (["cuda", "rocm"], "2.0", []),
    ],
)
def test_an_index_matters_with_an_old_torch_or_on_cpu(code, backends, min_torch, expected):
    found = lint(HEADER + code, backends=backends, min_torch=min_torch)
    assert [finding.severity for finding in found] == expected


@pytest.mark.parametrize(
    ("docstring", "severity"),
    [
        ("Needs CUTLASS.", "advice"),
        ("For AMD hosts.", "advice"),
        ("On CUDA or CPU.", "error"),
        ("On GPUs.", "error"),
    ],
)
def test_a_module_may_say_that_it_is_for_cuda(docstring, severity):
    assert [finding.severity for finding in lint(f"{docstring!r}\nx.cuda()")] == [severity]


@pytest.mark.parametrize(
    ("name", "advised"),
    [
        ("synchronize", "`torch.get_device_module(device).synchronize`, or"),
        ("reset_max_memory_allocated", ".reset_peak_memory_stats` where the device is not the CPU"),
        ("memory_summary", "`torch.xpu` has no equivalent"),
    ],
)
def test_a_fix_names_only_what_other_backends_have(name, advised):
    (finding,) = lint(f"torch.cuda.{name}()")
    assert advised in finding.fix


def test_a_path_that_names_cuda_lowers_findings_to_advice():
    verify("x.cuda()  #? hardcoded-cuda", path="lib/cuda/kernels.py")


def test_a_test_may_only_be_handing_a_device_on():
    code = """
        Plugin(device="cuda")  #? hardcoded-cuda
        describe(torch.device("cuda"))  #? hardcoded-cuda
        x.to(torch.device("cuda"))  #! hardcoded-cuda
    """
    verify(code, path="tests/test_plugin.py")


@pytest.mark.parametrize(
    ("code", "ignored"),
    [
        ("x.cuda()  # accelci: ignore[hardcoded-cuda] the kernel needs it", True),
        ("x.cuda()  # noqa  # accelci: ignore", True),
        ("x.cuda()  # ACCELCI: Ignore[cuda-api, Hardcoded-Cuda]", True),
        ("# accelci: ignore[hardcoded-cuda]\n# why\nx.cuda()", True),
        ("f(\n    x.cuda(),\n)  # accelci: ignore", True),
        ('where = "cuda"  # accelci: ignore\nx.to(where)', True),
        ("x.cuda()\n# accelci: ignore-file[hardcoded-cuda]", True),
        ("x.cuda()  # accelci: ignore[cuda-api]", False),
        ("x.cuda()  # accelci: ignore[hardcoded-cuda", False),
        ("y = 1  # accelci: ignore\nx.cuda()", False),
        ("if y:  # accelci: ignore\n    x.cuda()", False),
        ('x.cuda("# accelci: ignore")', False),
    ],
)
def test_ignore_comments(code, ignored):
    assert len(lint(code)) == (0 if ignored else 1)
