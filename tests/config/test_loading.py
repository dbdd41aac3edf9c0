import codecs
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelci.config import Config, load_config, parse_config
from accelci.config.document import MAX_BYTES, MAX_DEPTH
from accelci.errors import ExitCode, UsageError

VALID = """\
targets:
  cpu:
    runs-on: ubuntu-latest
    devices: 4
  cuda: {runs-on: [self-hosted, cuda], devices: 8}
suites:
  unit:
    pytest: tests/unit
    nproc: 2
"""


def parse(text):
    return parse_config(text.encode() if isinstance(text, str) else text, Path("accelci.yml"))


def refusal(text):
    with pytest.raises(UsageError) as caught:
        parse(text)
    assert caught.value.exit_code == ExitCode.USAGE
    assert caught.value.fix
    return str(caught.value)


def test_single_values_stand_for_lists_and_a_name_for_its_backend():
    config = parse(VALID)
    assert (config.targets["cpu"].runs_on, config.suites["unit"].nproc) == (["ubuntu-latest"], [2])
    assert config.targets["cuda"].backend == "cuda"


@pytest.mark.parametrize(
    ("old", "new", "line", "said"),
    [
        ("devices: 4", "device: 4", 4, "targets.cpu.device: unknown key 'device'. Did you mean 'devices'?"),
        ("suites:", "suits:", 6, "Did you mean 'suites'?"),
        ("  cuda:", "  cdua:", 5, "Did you mean 'cuda'?"),
        ("    devices: 4\n", "", 2, "'devices' is missing"),
        ("  cuda:", "  cpu:", 5, "duplicate key; the first is on line 2"),
        ("nproc: 2", "nproc: 2\n    nproc: 4", 10, "duplicate key; the first is on line 9"),
        ("devices: 4", "devices: 4\n    Runs_On: other", 5, "duplicate key"),
        ("  cuda:", "  CPU:", 5, "GitHub takes this for 'cpu'"),
        ("suites:", "secrets: [hub, HUB]\nsuites:", 6, "GitHub takes this for 'hub'"),
        ("nproc: 2", "nproc: 0", 9, "0 is too small"),
        ("nproc: 2", "nproc:\n      - 2\n      - -1", 11, "-1 is too small"),
        ("nproc: 2", "nproc: [2, 9]", 9, "no target has 9 devices"),
        ("nproc: 2", "nproc: 6\n    backends: cpu", 9, "no target has 6 devices"),
        ("nproc: 2", "nproc: 2.5", 9, "not a whole number"),
        ("nproc: 2", "nproc: yes", 9, "not a whole number"),
        ("nproc: 2", "nproc: 2,4", 9, "write [2,4]"),
        ("nproc: 2", "timeout: 5m", 9, "with no unit"),
        ("nproc: 2", "timeout: nan", 9, "timeout"),
        ("nproc: 2", "env: {IDS: 0,1}", 9, 'Quote text that holds commas ("0,1")'),
        ("nproc: 2", "env: {A: [1]}", 9, "expected a single value"),
        ("nproc: 2", "env: {CUDA_VISIBLE_DEVICES: '0'}", 9, "accelci sets this variable"),
        ("nproc: 2", r'env: {A: "\0"}', 9, "not a character"),
        ("nproc: 2", r'env: {A: "\ud800"}', 9, "not valid YAML"),
        ("nproc: 2", r'env: {A: "\U99999999"}', 9, "not valid YAML"),
        ("nproc: 2", r'env: {A: "\U00110000"}', 9, "not valid YAML"),
        ("nproc: 2", "env: *nowhere", 9, "not valid YAML"),
        ("    nproc: 2", "\tnproc: 2", 9, "Indent with spaces"),
        ("pytest: tests/unit", "run: ! grep -r TODO src", 8, "put it in quotes"),
        ("pytest: tests/unit", "run: !cmp a b", 8, "put it in quotes"),
    ],
)
def test_an_error_gives_the_file_the_line_and_the_next_step(old, new, line, said):
    message = refusal(VALID.replace(old, new))
    assert message.startswith(f"accelci.yml:{line}: ")
    assert said in message


@pytest.mark.parametrize("text", ["3.10", "on", "no", "0,1", "010", "1e3", "12:30", "2024-01-01", "="])
def test_yaml_never_guesses_where_text_is_expected(text):
    assert parse(f"{VALID}env:\n  VALUE: {text}\n").env == {"VALUE": text}


def test_null_unsets_a_variable_only_where_it_is_written_out():
    env = parse(f"{VALID}env:\n  A: null\n  B: ~\n  C: 'null'\n  D:\n").env
    assert env == {"A": None, "B": None, "C": "null", "D": ""}


@pytest.mark.parametrize("name", ["on", "no", "3.10", "null"])
def test_a_name_that_yaml_would_convert_stays_as_written(name):
    config = parse(VALID.replace("unit:", f"{name}:").replace("ubuntu-latest", f"[{name}]"))
    assert (list(config.suites), config.targets["cpu"].runs_on) == ([name], [name])


@pytest.mark.parametrize(("text", "value"), [("no", False), ("False", False), ("ON", True)])
def test_yes_and_no_are_read_where_they_are_expected(text, value):
    assert (
        parse(VALID.replace("devices: 8", f"devices: 8, required: {text}")).targets["cuda"].required is value
    )


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + VALID.encode(),
        VALID.replace("\n", "\r\n"),
        VALID.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + VALID.encode("utf-16-be"),
        "---\n# für die CI\n" + VALID.replace("\n", "  \n\n").rstrip(),
        VALID.replace("runs-on", "Runs_On").replace("suites", "SUITES"),
        VALID.replace("nproc: 2", "nproc: '2'"),
    ],
    ids=["BOM", "CRLF", "UTF-16", "UTF-16BE", "comments and blank lines", "letter case", "quoted number"],
)
def test_a_file_means_the_same_however_it_was_saved(saved):
    assert parse(saved) == parse(VALID)


def test_merged_keys_yield_to_own_keys_and_to_earlier_merges():
    anchors = "x-a: &a {timeout: 5, nproc: 1}\nx-b: &b {timeout: 9, run: make}\n"
    suite = parse(f"{anchors}{VALID}  other: {{nproc: 4, <<: [*a, *b]}}\n").suites["other"]
    assert (suite.nproc, suite.timeout, suite.run) == ([4], 5, "make")


def test_an_own_key_overrides_a_merged_one_in_another_spelling():
    text = "x-a: &a {runs_on: other}\n" + VALID.replace("{runs-on", "{<<: *a, runs-on")
    assert parse(text) == parse(VALID)


def test_a_merge_does_not_move_the_line_of_an_own_key():
    text = "x-a: &a {nproc: 1}\n" + VALID.replace("nproc: 2", "nproc: 0\n    <<: *a")
    assert refusal(text).startswith("accelci.yml:10: ")


def doubling_merges(levels):
    lines = [f"x-{n}: &m{n} {{<<: [*m{n - 1}, *m{n - 1}]}}\n" for n in range(1, levels + 1)]
    return "x-0: &m0 {A: b}\n" + "".join(lines) + f"env: *m{levels}\n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "empty"),
        ("# nothing\n", "empty"),
        ("- a\n", "expected `key: value`"),
        (f"{VALID}---\n{VALID}", "single document"),
        (b"setup: caf\xe9\n", "UTF-8"),
        (VALID + "#" * MAX_BYTES, "limit of 1 MiB"),
        ("x-a: " + "[" * 100_000, f"limit of {MAX_DEPTH}"),
        (VALID + "env: &loop {<<: *loop}\n", f"limit of {MAX_DEPTH}"),
        (VALID + doubling_merges(30), "expands to over"),
        (VALID + "x-a: [" + "1," * 300_000 + "]\n", "over 100,000 values"),
    ],
    ids=lambda value: repr(value[-20:]),
)
def test_what_is_no_config_or_is_past_a_limit_is_refused(text, said):
    assert said in refusal(text)


def test_a_missing_file_points_to_init(tmp_path):
    with pytest.raises(UsageError, match="accelci init"):
        load_config(tmp_path / "accelci.yml")


def test_an_endless_file_is_not_read_to_its_end():
    with pytest.raises(UsageError, match="limit of 1 MiB"):
        load_config(Path("/dev/zero"))


RICH = f"""x-a: &a {{timeout: 5}}
setup: pip install .
{VALID}  loop: {{<<: *a, script: "-m loop 'x'", nproc: [1, 2], backends: [cuda], env: {{A: "1"}}}}
"""
PIECES = st.sampled_from(
    [
        *"{}[]:,-?&*!|>'\"#%@\\\t\n ~0",
        *("", "*a", "&a ", "<<: ", "!!set ", "!!binary ", "null", "inf", "1e999", "9" * 5000, "\\U", "\\x"),
        *("run", "env", "script", "-m", "\n  ", "\n---\n", "%YAML 1.", "\ufeff", "\x85"),
    ]
)


@settings(max_examples=500)
@given(st.lists(st.tuples(st.integers(0, 200), PIECES | st.text(max_size=3)), min_size=1, max_size=3))
def test_any_edit_gives_a_config_or_a_usage_error(edits):
    tokens = re.findall(r"[\w.-]+|\s+|.", RICH)
    for position, piece in edits:
        tokens[position % len(tokens)] = piece
    try:
        assert isinstance(parse("".join(tokens)), Config)
    except UsageError as error:
        assert str(error).startswith("accelci.yml:")
