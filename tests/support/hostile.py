"""Results with markup in every field, for tests that such text stays text."""

from support.results import case, failed, job, passed, skipped

from accelci.plan.model import Base, Job, JobState, Plan
from accelci.report.evidence import Evidence, LintFinding
from accelci.results import Fault, Outcome, Output

MARKER = "<!-- accelci report -->"
PIECES = [
    *(
        "`",
        "``",
        "```",
        "`" * 90,
        "~~~",
        "~~s~~",
        "\n",
        "\n\n",
        "\r",
        "\t",
        " ",
        "\\",
        "|",
        "\\|",
        "*a*",
        "__a__",
        "# h",
        "> q",
    ),
    *(
        "- ",
        "---",
        "[a](https://a.example)",
        "![a](b)",
        "https://a.example",
        "www.a.example",
        "a@a.example",
        "[^1]",
    ),
    *(
        "<img src=x onerror=document.title=1>",
        "</details>",
        "</code>",
        "</script><script>document.title=1</script>",
    ),
    *(
        "<!--",
        "&lt;",
        "@octocat",
        "#12",
        "GH-12",
        "$a$",
        ":smile:",
        "::error::a",
        "##[error]a",
        MARKER,
        "\x1b[31m",
        "\0",
    ),
]


def evidence_with(text):
    """`text` in every place that comes from outside."""
    text = f"x{text}y"
    cases = [
        failed(f"a{text}", suite=text, message=text, detail=text, path=text),
        failed(f"b{text}", suite=text, message=text, detail=text, path=text),
        failed(f"c{text}", suite=text, message=text, detail="", path="", output=(Output(rank=1, text=text),)),
        failed("old", suite=text),
        failed(f"d{text}", suite=text, message=text, outcome=Outcome.FLAKY),
        skipped(f"e{text}", suite=text, reason=text),
        passed(f"f{text}", suite=text, known_failure=True),
        case(Outcome.NOT_RUN, f"g{text}", suite=f"g{text}", reason=text),
    ]
    faults = [Fault(cause=text, fix=text, device=text, fatal=fatal) for fatal in (True, False)]
    states = (JobState.WAITING, JobState.OFF, JobState.RUN)
    plan = Plan(
        config=text,
        derived=True,
        notes=[text],
        error=text,
        base=Base(branch=text, failing={"one": {text: ["2 old"]}}),
        jobs=[Job(id=s.value, target=s.value + text, backend="npu", state=s, reason=text) for s in states],
    )
    results = [
        job(text, cases, job="one", axes={text: text}, logs={"logs/a.log": text}, software={text: text}),
        job(f"z{text}", [passed(f"a{text}", suite=text)], faults=faults, runner=text, devices={text: text}),
    ]
    return Evidence(plans=[plan], results=results, findings=[LintFinding(text, text, 1, text, text)])
