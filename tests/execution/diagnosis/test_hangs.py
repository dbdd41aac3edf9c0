"""Reading the stack dumps of a gang that hangs."""

from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from accelci.execution.diagnosis.hangs import explain_hang, parse_dump
from accelci.worker.protocol import ProcessStack


@given(st.text())
def test_any_dump_can_be_explained(dump):
    process = ProcessStack(1, 0, True, None, "python", False, dump)
    assert explain_hang([process], 5, True, Path("/w")).message.startswith("timed out after 5 s: rank 0")


def test_a_dump_gives_the_main_thread_first_and_restores_odd_paths():
    dump = (
        'Thread 0x02 [pool] (most recent call first):\n  File "/lib/threading.py", line 1 in wait\n\n'
        'Current thread 0x01 (most recent call first):\n  File "/w/t\\xe9\\u4e2d.py", line 7 in inner\n'
        '  File "/w/main.py", line 2 in <module>\n'
    )
    main, other = parse_dump(dump)
    assert main == (("/w/main.py", 2, "<module>"), ("/w/té中.py", 7, "inner"))
    assert other == (("/lib/threading.py", 1, "wait"),)
