import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from accelci.cli import main

BAD = "x.cuda()\n"
TARGETS = "suites: {all: {pytest: tests}}\ntargets:\n  cuda: {runs-on: a, devices: 1}\n"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write({"accelci.yml": "lint: {backends: [cuda, xpu, npu, cpu]}"})


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.encode())


def lint(*arguments):
    return CliRunner().invoke(main, ["lint", *arguments], catch_exceptions=False)


def found(*arguments, fields=("path",)):
    findings = json.loads(lint("--format", "json", *arguments).stdout)
    return [":".join(str(finding[name]) for name in fields) for finding in findings]


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


def commit():
    git("add", "-A")
    git("commit", "-m", "change")


def test_text_shows_the_line_the_reason_and_the_fix():
    write({"net.py": "import torch\n\ndef wait():\n\t名 = torch.cuda.Event()\n\ttorch.cuda.empty_cache()\n"})
    result = lint()
    assert result.exit_code == 1
    assert result.stdout.splitlines() == [
        "warning[cuda-api]: `torch.cuda` in code that other backends run",
        " --> net.py:4:6",
        "4 | 名 = torch.cuda.Event()",
        "  |      ^^^^^^^^^^^^^^^^^^",
        "  = why: `torch.cuda.Event` raises without CUDA. Affects xpu, npu and cpu.",
        "  = fix: Write `torch.get_device_module(device).Event`, or put it under a CUDA check.",
        "",
        "1 warning, 1 advice in 1 file. 1 not shown: add `--min-severity advice`.",
    ]


@pytest.mark.parametrize(
    ("code", "least", "exit_code"),
    [
        ("x = 1", "advice", 0),
        ("assert x.is_cuda", "advice", 0),
        ("torch.cuda.init()", "warning", 1),
        ("torch.cuda.init()", "error", 0),
        ("x.cuda()", "error", 1),
    ],
)
def test_errors_and_warnings_fail_and_advice_never_does(code, least, exit_code):
    write({"a.py": code})
    assert lint("--min-severity", least).exit_code == exit_code


def test_json_and_sarif_hold_every_severity():
    write({"my dir/é.py": "x.cuda()\nassert y.is_cuda\n"})
    assert found(fields=("path", "line", "severity", "rule")) == [
        "my dir/é.py:1:error:hardcoded-cuda",
        "my dir/é.py:2:advice:is-cuda-check",
    ]
    (run,) = json.loads(lint("--format", "sarif").stdout)["runs"]
    assert [result["level"] for result in run["results"]] == ["error", "note"]
    assert {result["ruleId"] for result in run["results"]} < {
        rule["id"] for rule in run["tool"]["driver"]["rules"]
    }
    assert run["results"][0]["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "my%20dir/%C3%A9.py"},
        "region": {"startLine": 1, "startColumn": 1, "endColumn": 7},
    }


@pytest.mark.parametrize("form", ["text", "github"])
def test_source_and_paths_stay_text_in_a_log(form):
    write({"a,b\n::error::.py": "x.cuda()  # ##[error] \x1b[2J ::stop-commands::x\n"})
    output = lint("--format", form).stdout
    commands = [line for line in output.splitlines() if line.lstrip().startswith("::")]
    assert len(commands) == (form == "github")
    assert all("file=a%2Cb%0A%3A%3Aerror%3A%3A.py,line=1::" in command for command in commands)
    assert "##[" not in output and "\x1b" not in output


def test_a_broken_file_is_reported_and_the_rest_are_checked():
    write({"a.py": "x = 1\ndef (:\n", "b.py": BAD})
    os.mkfifo("pipe.py")
    Path("dangling.py").symlink_to("nowhere")
    Path("loop").symlink_to(".")
    assert found(fields=("path", "line", "rule")) == ["a.py:2:unreadable-file", "b.py:1:hardcoded-cuda"]


def test_the_code_is_never_run():
    write({"a.py": "open('ran', 'w')\n" + BAD})
    assert found() == ["a.py"]
    assert not Path("ran").exists()


def test_a_large_tree_gives_every_finding_in_order():
    names = [f"part/{n:03}.py" for n in range(120)]
    write(dict.fromkeys(names, BAD))
    assert found(".", "part", "part/000.py") == names


def test_ignored_files_and_environments_are_passed_over():
    git("init")
    write({".gitignore": "\ufeffbuild/\r\n!\r\n*_pb.py\r\n", "lib/.gitignore": "!keep_pb.py\n/local.py\n"})
    write({".git/info/exclude": "mine.py\n", "env/pyvenv.cfg": ""})
    passed_over = ["build/a.py", "lib/a_pb.py", "lib/local.py", "lib/mine.py", "env/a.py", "lib/a.txt"]
    write(dict.fromkeys([*passed_over, "lib/keep_pb.py", "lib/deep/local.py"], BAD))
    assert found() == found("lib") == ["lib/deep/local.py", "lib/keep_pb.py"]
    assert found("build", "env", "lib/local.py") == ["build/a.py", "env/a.py", "lib/local.py"]


def test_git_decides_what_is_ignored_in_each_repository():
    git("init")
    git("init", "inner")
    write({".gitignore": "gen_*.py\n/out\n", "inner/.gitignore": "scratch.py\n"})
    write(dict.fromkeys(["gen_kept.py", "gen_new.py", "inner/a.py", "inner/scratch.py"], BAD))
    write({"out/deep/er/a.py": BAD})
    git("add", "--force", "gen_kept.py")
    assert found() == ["gen_kept.py", "inner/a.py"]
    assert found("out/deep") == found("out/deep/er") == ["out/deep/er/a.py"]


def test_ignore_files_hold_outside_a_repository_too():
    write({".gitignore": "dist/\n", "dist/a.py": BAD, "b.py": BAD})
    assert found() == ["b.py"]


def test_without_git_every_file_is_checked(monkeypatch):
    write({".gitignore": "dist/\n", "dist/a.py": BAD, "b.py": BAD})
    monkeypatch.setenv("PATH", str(Path.cwd()))
    assert found() == ["b.py", "dist/a.py"]


def test_directories_above_the_project_say_nothing_about_it(tmp_path, monkeypatch):
    write({"cuda/project/a.py": BAD, "elsewhere/empty.py": ""})
    monkeypatch.chdir("elsewhere")
    assert found(str(tmp_path / "cuda" / "project"), "-c", "../accelci.yml", fields=("severity",)) == [
        "error"
    ]


def test_plain_use_of_cuda_is_advice_until_backends_are_named():
    code = 'x.cuda()\ntorch.cuda.init()\ninit_process_group("nccl")\nx.to(acc.current_device())\n'
    write({"a.py": code})
    assert found(fields=("severity",)) == ["error", "warning", "error", "warning"]
    Path("accelci.yml").unlink()
    assert found(fields=("severity",)) == ["advice", "advice", "advice", "warning"]
    write({"accelci.yml": "lint: {overrides: [{paths: [a.py], backends: [xpu, cpu]}]}"})
    assert found(fields=("severity",)) == ["error", "warning", "error", "warning"]


@pytest.mark.parametrize(
    ("code", "rule"),
    [("x.to(torch.cuda.current_device())", "index-as-device"), ("torch.autocast('cuda')", "cuda-autocast")],
)
def test_cudas_current_device_and_autocast_are_advice_until_backends_are_named(code, rule):
    write({"a.py": f"import torch\n{code}"})
    assert found(fields=("rule", "severity")) == [f"{rule}:warning"]
    Path("accelci.yml").unlink()
    assert found(fields=("rule", "severity")) == [f"{rule}:advice"]


def test_backends_on_the_command_line_replace_the_configs():
    write({"a.py": BAD, "kernels/a.py": BAD})
    write({"accelci.yml": TARGETS + "lint: {overrides: [{paths: [kernels/], backends: [cuda]}]}"})
    assert found() == found("--backend", "rocm") == []
    for options in (["--backend", "XPU", "--backend", "npu"], ["--backend", "xpu,npu"]):
        (finding,) = found(*options, fields=("path", "severity", "message"))
        assert finding.startswith("a.py:error:") and "Affects xpu and npu." in finding


def test_a_run_with_no_backends_gives_the_command_that_shows_what_it_held_back():
    Path("accelci.yml").unlink()
    code = "x.cuda()\nx.to(device, torch.float64)\nx.to(0)\nassert x.is_cuda\ndef on_cuda(): x.cuda()\n"
    write({"my lib/a.py": f"import torch\n{code}", "other.py": BAD, "clean.py": "assert x.is_cuda"})
    result = lint("my lib")
    *_, count, command = result.stdout.splitlines()
    assert result.exit_code == 0 and " 3 findings " in count
    assert command == "To see them, run: accelci lint --backend xpu --backend npu --backend cpu 'my lib'"
    named = lint(*shlex.split(command.partition("accelci lint")[2]))
    assert named.exit_code == 1 and "1 error, 2 warnings" in named.stdout
    assert "--backend" not in named.stdout + lint("clean.py").stdout
    write({"accelci.yml": "lint: {rules: {hardcoded-cuda: advice}}"})
    assert "--backend" not in lint("other.py").stdout


PROBE = "import torch\ndef {}():\n    return {}\n"
CUDA_PROBE = PROBE.format("is_graphs_supported", "torch.cuda.is_available()")


def write_graphs(util):
    packages = ("lib", "lib/graphs", "lib/graphs/passes")
    write({f"{package}/__init__.py": "" for package in packages})
    write({"lib/graphs/util.py": util, "lib/graphs/passes/fuse.py": BAD})


@pytest.mark.parametrize(
    ("util", "severity"),
    [
        (CUDA_PROBE, "advice"),
        ("\ufeff" + CUDA_PROBE.replace("\n", "\r\n"), "advice"),
        (PROBE.format("is_fastgraphs_available", "new_torch() and acc.device_name() == 'cuda'"), "advice"),
        (PROBE.format("is_graphs_supported", "torch.cuda.is_available() or is_xpu_available()"), "error"),
        (PROBE.format("is_graphs_supported", "not torch.cuda.is_available()"), "error"),
        (PROBE.format("is_graphs_supported", "new_torch()"), "error"),
        (PROBE.format("is_graphs_supported", "False"), "error"),
        (PROBE.format("is_fused_graphs_supported", "torch.cuda.is_available()"), "error"),
        (PROBE.format("is_bf16_supported", "torch.cuda.is_available()"), "error"),
        (CUDA_PROBE + PROBE.format("is_xpugraphs_supported", "torch.xpu.is_available()"), "error"),
        (CUDA_PROBE + "def (:", "error"),
        (CUDA_PROBE + "\0", "error"),
        pytest.param(CUDA_PROBE + "#" * 2**21, "error", id="too large"),
    ],
)
def test_a_subpackage_whose_own_probe_needs_cuda_gets_advice(util, severity):
    write_graphs(util)
    os.mkfifo("lib/graphs/pipe.py")
    assert found("lib/graphs/passes/fuse.py", fields=("severity",)) == [severity]


def test_a_probe_says_nothing_of_its_importers_or_of_a_whole_library():
    write_graphs(CUDA_PROBE)
    write({"lib/engine.py": f"from .graphs.util import is_graphs_supported\n{BAD}"})
    write({"graphs/__init__.py": CUDA_PROBE, "graphs/draw.py": BAD})
    assert found(fields=("path", "severity")) == [
        "graphs/draw.py:error",
        "lib/engine.py:error",
        "lib/graphs/passes/fuse.py:advice",
    ]


@pytest.mark.parametrize("root", ["", "src/"])
def test_a_subpackage_on_cuda_kernels_and_its_importers_get_advice(root):
    packages = ("lib", "lib/engine", "lib/engine/layers", "lib/both")
    write({f"{root}{package}/__init__.py": "" for package in packages})
    kernels = ("csrc/all.cu", "engine/kernels/norm/norm.cu", "both/csrc/pool.cu", "both/csrc/pool_cpu.cpp")
    write({f"{root}lib/{name}": "" for name in kernels})
    lowered = {
        f"{root}lib/engine/layers/norm.py": "",
        f"{root}lib/serve.py": "from . import engine",
        "tests/test_norm.py": "from lib.engine.layers import norm",
    }
    kept = {
        f"{root}lib/both/pool.py": "",
        f"{root}lib/train.py": "def serve():\n    from . import engine",
        "tests/test_pool.py": "import lib.both.pool, " + "a" * 300,
    }
    write({name: f"{head}\n{BAD}" for name, head in (lowered | kept).items()})
    expected = [f"{name}:advice" for name in lowered] + [f"{name}:error" for name in kept]
    assert found(fields=("path", "severity")) == sorted(expected)
    assert found("tests/test_norm.py", fields=("severity",)) == ["advice"]


def test_a_new_row_of_the_registry_needs_no_edit():
    start = (
        "from accelci.worker.registry import STACKS, Stack\n"
        "STACKS['zpu'] = Stack('zpu', 'zpu', (('zccl', ''),), ('ZPU_CARDS',), 'torch_zpu')\n"
        "from accelci.cli import main; main(['lint', '--format', 'json'])"
    )
    code = """x.cuda()
if dist.get_backend() == "zccl": x.cuda()
if torch.cuda.is_available() and not is_zpu_available(): x.cuda()
def launch(): run(["torchrun", "--nproc-per-node=4"], env={"ZPU_CARDS": "0,1"})
def test_copy(): torch.ones(1, device="zpu:1")
"""
    write({"a.py": code, "accelci.yml": "lint: {backends: [cuda, zpu]}"})
    findings = json.loads(subprocess.run([sys.executable, "-c", start], capture_output=True).stdout)
    assert [(finding["line"], finding["rule"]) for finding in findings] == [
        (1, "hardcoded-cuda"),
        (2, "hardcoded-cuda"),
        (4, "ranks-exceed-mask"),
        (5, "unguarded-device-index"),
    ]
    assert "Affects zpu." in findings[0]["message"]


def test_the_targets_decide_which_backends_matter():
    write({"a.py": BAD, "accelci.yml": TARGETS})
    assert found() == []
    write({"accelci.yml": TARGETS + "  atlas: {backend: npu, runs-on: a, devices: 1}\n"})
    assert "Affects npu." in found(fields=("message",))[0]


def test_the_oldest_torch_comes_from_the_setting_or_else_from_an_axis():
    config = TARGETS + "  xpu: {runs-on: a, devices: 1}\naxes: {torch: [2.10, 2.4, nightly]}\n"
    write({"a.py": "import torch\nnet.to(0)\n", "accelci.yml": config})
    assert found(fields=("severity",)) == ["warning"]
    write({"accelci.yml": config + "lint: {min-torch: 2.10}\n"})
    assert found() == []


def test_settings_by_path_need_no_targets():
    config = """
lint:
  exclude: [./vendor]
  rules: {hardcoded-cuda: warning}
  overrides:
    - {paths: [kernels/], backends: [CUDA]}
    - {paths: [examples/], rules: {hardcoded-cuda: off}}
    - {paths: [examples/shared.py], rules: {hardcoded-cuda: error}}
"""
    names = ["a.py", "vendor/a.py", "kernels/a.py", "examples/a.py", "examples/shared.py"]
    write({"accelci.yml": config} | dict.fromkeys(names, BAD))
    expected = ["a.py:warning", "examples/shared.py:error"]
    assert found(fields=("path", "severity")) == found(*names, fields=("path", "severity")) == expected


@pytest.mark.parametrize(
    ("config", "arguments", "message"),
    [
        ("lint: {rules: {hardcode-cuda: off}}", [], "Did you mean 'hardcoded-cuda'?"),
        ("lint: {rules: {cuda-api: fatal}}", [], "accelci.yml:1: lint.rules.cuda-api: unknown value"),
        ("lint: {backends: [cdua]}", [], "Did you mean 'cuda'?"),
        ("lint: {}", ["--backend", "xpuu"], "Did you mean 'xpu'?"),
        ("lint: {min-torch: new}", [], "lint.min-torch"),
        ("lint: {exclude: ['!']}", [], "as in .gitignore"),
        ("lint: {}", ["missing.py"], "does not exist"),
        ("lint: {}", ["-c", "missing.yml"], "Cannot read missing.yml"),
        ("lint: {}", ["--since", "main"], "not in a git repository"),
    ],
)
def test_bad_usage_exits_with_2(config, arguments, message):
    write({"accelci.yml": config})
    result = lint(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_since_keeps_what_the_branch_adds(monkeypatch):
    git("init", "-b", "main")
    git("config", "diff.interHunkContext", "9")
    long = "".join(f"step_{n}()\n" for n in range(20)) + BAD
    write({"lib/é [1].py": BAD, "lib/old.py": long, "lib/crlf.py": BAD, "lib/fixed_on_main.py": BAD})
    write({"lib/value.py": 'where = "cpu"\nx.to(where)\n', "lib/broken.py": "def (:\n"})
    commit()
    git("switch", "-c", "topic")
    Path("lib/old.py").unlink()
    write({"lib/é [1].py": "y.cuda()\n" + BAD + "z.cuda()\n", "lib/moved.py": long + "y.cuda()\n"})
    write({"lib/crlf.py": "x.cuda()\r\n", "lib/value.py": 'where = "cuda"\nx.to(where)\n'})
    commit()
    git("switch", "main")
    write({"lib/fixed_on_main.py": ""})
    commit()
    git("switch", "topic")
    write({"lib/untracked.py": BAD, "lib/fixed_on_main.py": BAD + "pass\n"})
    expected = ["moved.py:22", "untracked.py:1", "value.py:2", "é [1].py:1", "é [1].py:3"]
    assert found("--since", "main", fields=("path", "line")) == [f"lib/{entry}" for entry in expected]
    monkeypatch.chdir("lib")
    assert found("--since", "main", fields=("path", "line")) == expected
    result = lint("--since=--output=x")
    assert result.exit_code == 2 and "no commit that HEAD shares" in result.stderr


def test_the_pre_commit_hook_checks_the_files_that_it_is_given():
    (hook,) = yaml.safe_load((Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text())
    write({"bad.py": BAD, "good.py": ""})
    codes = [subprocess.run([*shlex.split(hook["entry"]), name]).returncode for name in ("bad.py", "good.py")]
    assert codes == [1, 0]
