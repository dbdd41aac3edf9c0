"""Scrubbed text keeps its length, its syntax and its cross-references, and loses what is private."""

import json
import re

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from accelci.doctor.scrubbing import Scrubber

secrets = st.binary(min_size=16, max_size=16)
uuids = st.uuids(version=4).map(str)
words = st.from_regex(r"[a-w]{2}[qz][a-w0-9]{3,8}", fullmatch=True)
commands = st.lists(words, min_size=1, max_size=3).map(lambda parts: "/opt/" + " --".join(parts))


def scrubber(secret=b"", texts=(), names=(), homes=()):
    return Scrubber(secret, texts, names, homes, ["xpu-smi"])


@given(
    st.lists(st.text() | st.sampled_from(["GPU-", "0x", "\n", '"name": "', "Process id", "| 1 2 |", "::"]))
)
def test_any_text_keeps_its_length_and_its_lines(parts):
    text = "".join(parts)
    clean = scrubber(texts=[text], names=["kim"]).tool_output(text)
    assert list(map(len, clean.split("\n"))) == list(map(len, text.split("\n")))


@given(secrets, st.lists(uuids, min_size=2, max_size=4, unique=True), st.integers(4, 35))
def test_uuids_stay_distinct_and_a_prefix_stays_a_prefix(secret, originals, cut):
    clean = scrubber(secret).text
    replaced = [clean(uuid) for uuid in originals]
    assert len(set(replaced) - set(originals)) == len(originals)
    assert all(re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", uuid) for uuid in replaced)
    assert clean(f"cuda-GPU-{originals[0]}, MIG-{originals[1]}") == "cuda-GPU-{}, MIG-{}".format(*replaced)
    assert clean(f"GPU-{originals[0][:cut]},1") == f"GPU-{replaced[0][:cut]},1"


@given(secrets, st.integers(2**44, 2**64 - 1))
def test_amds_three_spellings_of_a_serial_still_match(secret, serial):
    text = json.dumps(
        {"Unique ID": hex(serial), "asic_serial": f"0x{serial:016X}", "u": f"GPU-{serial:016x}"}
    )
    clean = json.loads(scrubber(secret, [text]).tool_output(text))
    (value,) = {int(spelling.removeprefix("GPU-"), 16) for spelling in clean.values()}
    assert value != serial


@given(
    secrets, st.from_regex(r"[1-9][0-9A-Z]{11,14}", fullmatch=True), st.sampled_from(["SN", "serial_number"])
)
def test_a_serial_is_replaced_alike_wherever_it_appears(secret, serial, key):
    text = json.dumps({key: serial, "error": f"board {serial} is hot"})
    clean = json.loads(scrubber(secret, [text]).tool_output(text))
    assert clean[key] != serial
    assert clean["error"] == f"board {clean[key]} is hot"


@given(st.text(), st.sampled_from(["name", "process_name", "Cmdline"]))
def test_json_still_parses_without_any_command_line(command, key):
    assume("xpu-smi" not in command)
    clean = json.loads(scrubber().tool_output(json.dumps({key: command, "pid": 7})))
    assert (set(clean[key]) <= set("x "), clean["pid"]) == (True, 7)


@given(commands)
@pytest.mark.parametrize(
    "layout",
    [
        "GPU-00000000-0000-0000-0000-000000000000, 4321, {}, 2296",
        '{{"system": {{"PID4321": "{}, 0, 2296, 0, 0"}}}}',
        "| NPU Chip | Process id | Process name | Memory |\n| 0  1 | 4321 | {} | 2296 |",
        "| NPU ID | Process id | Process name | Memory | In container |\n| 0 | 4321 | {} | 2296 | NA |",
        "Processes:\nID  PID  Process name\n0   4321   {}   2296MiB",
        "Processes:\n4321 has 2296\n   and runs {}",
    ],
)
def test_a_table_loses_its_command_lines_and_keeps_its_figures(layout, command):
    clean = scrubber().tool_output(layout.format(command))
    assert not re.search("[qz]|opt", clean)
    assert re.search("4321.*2296", clean)


@given(words, words, st.ip_addresses())
def test_names_homes_and_addresses_go(user, host, address):
    assume(not address.is_loopback and not address.is_unspecified)
    text = (
        f"{host}:1:2 [0] {user}_env /srv/{user}/zz.py /home/zq/a via [{address}]:80 tcp://zq.test zq@a.test"
    )
    clean = scrubber(names=[user, host], homes=[f"/srv/{user}"]).text(text)
    assert not re.search("[qz]", clean)
    assert str(address) not in clean


@pytest.mark.parametrize(
    "text",
    [
        "| npu-smi 24.1.0.3    Version: 24.1.0.3 |",
        '{"gpu": 0, "bdf": "0000:3e:00.0", "vendor_id": "0x1002", "process_name": "xpu-smi"}',
        '{"UUID": "00000000-0000-0000-0000-000000000000", "SN": "000000000000", "Serial Number": "N/A"}',
        "c10d::ProcessGroup at 127.0.0.1, 09:00:44, firmware 96.00.74.00.01",
    ],
)
def test_versions_addresses_of_buses_and_keys_stay(text):
    assert scrubber(texts=[text], names=["gpu"]).tool_output(text) == text


@pytest.mark.parametrize(
    "text", ["on node7", "Node7:29500", r"'failed\nnode7'", "\x1b[1mnode7", "[node7.lab.quiz.org]:29500"]
)
def test_a_name_goes_in_lower_case_after_an_escape_and_with_its_domain(text):
    clean = scrubber(names=["Node7"]).text(text)
    assert (re.search("(?i)node7|quiz", clean), len(clean)) == (None, len(text))
