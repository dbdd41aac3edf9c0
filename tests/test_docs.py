"""The manual's examples run, and its links and commands exist."""

import ast
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from accelci.cli import main
from accelci.config import load_config, parse_config

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), ROOT / "runners/README.md"]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, *languages):
    return re.findall(
        rf"^```(?:{'|'.join(languages)})\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
    )


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@each_page
def test_commands_and_their_options_exist(page):
    lines = [line for block in blocks(page, "sh", "console") for line in block.splitlines()]
    for line in lines + re.findall(r"`(accelci [^`]*)`", page.read_text()):
        if found := re.match(r"(?:\$ |sudo )*accelci ([a-z][^#>|]*)", line):
            words = found[1].partition(" -- ")[0].split()
            command = main.get_command(None, words[0])
            assert command, line
            if len(words) > 1 and words[1] in getattr(command, "commands", {}):
                command = command.commands[words[1]]
            known = {option for parameter in command.params for option in parameter.opts}
            assert {word.partition("=")[0] for word in words if word.startswith("-")} <= known, line


def test_the_readmes_config_loads_and_is_short():
    (text,) = blocks(ROOT / "README.md", "yaml")
    assert len(parse_config(text.encode(), Path("README.md")).targets) == 6
    assert len(text.splitlines()) <= 25


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("examples/*/accelci.yml")), ids=lambda path: path.parent.name
)
def test_example_configs_load(path):
    assert load_config(path).suites


def test_the_quickstart_and_the_manuals_tests_pass(project):
    shutil.copytree(ROOT / "examples/quickstart", project.path, dirs_exist_ok=True)
    examples = [*blocks(ROOT / "README.md", "python"), *blocks(ROOT / "docs/writing-tests.md", "python")]
    with (project.path / "test_collectives.py").open("a") as file:
        file.writelines(text.replace("def test_", f"def test_{n}_") for n, text in enumerate(examples))
    run = project.run()
    assert (run.code, len(run.result.cases)) == (0, 5 + 2 * len(examples))
    assert project.accelci("report", "accelci-results").code == 0


def test_the_tutorial_leads_to_its_comment_and_its_fix(project):
    page = ROOT / "docs/tutorial.md"
    for code in blocks(page, "python"):
        name, _, text = code.removeprefix("# ").partition("\n")
        project.write(name, text)
    project.write("conftest.py", "")  # puts the project on sys.path, as installing it would
    assert project.accelci("init", "--backend", "npu", "--action", "owner/accelci@v1").code == 0
    config = project.path / "accelci.yml"
    config.write_text(re.sub(r"(?m)^  npu: .*\n", "", config.read_text()))
    emulated = ("run", "--target", "npu-emulated", "--out", "results/npu")

    assert project.accelci("run", "--target", "cpu", "--out", "results/cpu").code == 0
    assert project.accelci(*emulated).code == 1
    project.accelci("report", "results", "--markdown", "comment.md")

    def plain(text):
        return re.sub(r"</?\w+>|[`*]", "", text)

    comment = plain((project.path / "comment.md").read_text())
    quoted = re.findall(r"(?m)^> (.+)", page.read_text())
    assert quoted
    assert "--seed" in comment and "accelci/worker" not in comment
    assert [line for line in quoted if plain(line) not in comment] == []

    code = project.path / "meters.py"
    code.write_text(code.read_text().replace("zeros(2)", "zeros(2, device=values.device)"))
    assert project.accelci(*emulated).code == 0
    assert project.accelci("report", "results").code == 0


def test_the_symptoms_quote_real_messages():
    nodes = (node for path in ROOT.glob("src/**/*.py") for node in ast.walk(ast.parse(path.read_text())))
    texts = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    symptoms = re.findall(r"(?m)^\| `([^`]+)`", (ROOT / "docs/troubleshooting.md").read_text())
    assert symptoms
    assert [each for each in symptoms if any(part.strip() not in texts for part in each.split("…"))] == []


def test_the_shell_completes_commands_and_options():
    def complete(line):
        env = {"_ACCELCI_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return subprocess.run(["accelci"], env=os.environ | env, capture_output=True, text=True).stdout

    assert complete("accelci doc") == "plain,doctor\n"
    assert complete("accelci run --tar") == "plain,--target\n"
