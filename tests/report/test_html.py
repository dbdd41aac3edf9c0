"""The HTML report in a real browser, with real mouse and key events.

Each test declares the controls that it presses. A test fails if it does not press them, or if the
page creates a control that no test declares.
"""

import re
from urllib.parse import urlencode

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect
from support import browser
from support.hostile import PIECES, evidence_with
from support.results import case, failed, job, passed, skipped

from accelci.execution.gangs.logs import Logs
from accelci.report import html
from accelci.report.evidence import Evidence, LintFinding, result_key
from accelci.report.markdown import Frame
from accelci.report.triage import triage
from accelci.report.verdict import assess
from accelci.results import ArtifactFile, Artifacts, Outcome

BROKEN, FLAKY, CHATTY = "a.py::test_broken[a b&c#%]", "a.py::test_flaky", "a.py::test_chatty"
TRACEBACK = "def test_broken():\n>   assert shard_sizes() == 3\nE   assert 4 == 3"
PRESSES = {}


def presses(*controls):
    def declare(test):
        PRESSES[test.__name__] = set(controls)
        return test

    return declare


def write(folder, evidence, run_url=""):
    report = assess(evidence)
    folders = {result_key(result): folder / result.target for result in evidence.results}
    page = html.render(report, triage(report), Frame(name="accelci", run_url=run_url), folders)
    (folder / "report.html").write_text(page, "utf-8")
    return (folder / "report.html").as_uri()


def npu_job(folder):
    logs = Logs(folder / "npu", pytest.fail)
    ranks = logs.for_gang("ranks", 3, "ranks")  # the last prints nothing
    for test, text in [(CHATTY, "hello\n=== not a test\n"), (BROKEN, "loading shard {}\n")]:
        for rank, log in enumerate(ranks[:2]):
            log.begin(test)
            log.write(text.format(rank).encode())
    output = tuple(log.excerpt() for log in ranks[:2])
    first_try = failed(message="ConnectionError: reset", start=25).attempts
    cases = [
        *(passed(f"b.py::test_quick[{n}]", start=n / 100, seconds=0.01) for n in range(500)),
        passed(CHATTY, start=10, seconds=10),
        passed("a.py::test_beside", start=12, seconds=5),
        failed(BROKEN, message="assert 4 == 3", detail=TRACEBACK, output=output, start=40, seconds=0.01),
        replace(case(Outcome.FLAKY, FLAKY), attempts=first_try + passed(start=30).attempts),
        skipped("a.py::test_flash", reason="needs flash attention"),
        case(Outcome.XFAILED, "a.py::test_double", start=50),
    ]
    kept = Artifacts(count=1, size=9, files=(ArtifactFile(name="trace.json", size=9),), upload_id=5)
    return job("npu", cases, logs=logs.titles, artifacts=kept, run_id="7")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    others = [job(target, [passed(BROKEN)]) for target in ("cpu", "cuda", "rocm")]
    xpu = job("xpu", [passed(BROKEN), failed(FLAKY, message="lost", outcome=Outcome.INFRASTRUCTURE)])
    findings = [LintFinding("hardcoded-cuda", "a.py", 3, "advice", "Use `device`.")]
    # Local files take the place of GitHub's pages.
    (folder / "7/artifacts").mkdir(parents=True)
    for name in ("run", "7/artifacts/5"):
        (folder / name).write_text(f"the page of {name}")
    evidence = Evidence(results=[*others, npu_job(folder), xpu], findings=findings)
    return write(folder, evidence, (folder / "run").as_uri())


@pytest.fixture(scope="module")
def chromium():
    with browser.launch() as launched:
        yield launched


@pytest.fixture
def page(chromium, url, request):
    watched = browser.WatchedPage(chromium)
    watched.page.goto(url)
    yield watched.page
    watched.close()
    assert watched.problems == []
    assert PRESSES.get(request.node.originalname, set()) <= watched.pressed
    assert watched.created <= set().union(*PRESSES.values()), "no test presses this control"


def choose(page, select, label):
    """Move to the option that starts with `label`, by the arrow keys."""
    control = page.locator(select)
    labels = control.locator("option").all_text_contents()
    steps = next(i for i, text in enumerate(labels) if text.startswith(label))
    steps -= control.evaluate("select => select.selectedIndex")
    for _ in range(abs(steps)):
        control.press("ArrowDown" if steps > 0 else "ArrowUp")


def open_failure(page):
    page.get_by_role("link", name=f"failed on npu: {BROKEN}").click()
    expect(page.get_by_role("dialog", name=BROKEN)).to_be_visible()
    return page.locator("dialog")


def expect_rows(page, *names):
    expect(page.locator("#grid .name")).to_have_text(list(names))


def clipboard(page):
    return page.evaluate("navigator.clipboard.readText()")


@presses("legend-toggle")
def test_rows_show_the_error_and_use_the_comments_words(page):
    expect(page.locator("#grid tbody tr").first).to_contain_text("rank 1: assert 4 == 3")
    expect(page.locator("#facts")).to_contain_text("1 lost to the host")
    expect(page.locator("#grid .chip.xfailed")).to_contain_text("failed as expected")

    page.get_by_text("How to read this table").click()

    expect(page.get_by_text("passed on a retry")).to_be_visible()
    expect(page.locator("#legend dd:not(:empty)")).to_have_count(len(Outcome))


@presses("result in grid", "close")
def test_the_dialog_closes_by_its_button_by_escape_and_by_a_click_outside(page, url):
    for close in (
        page.get_by_role("button", name="Close").click,
        lambda: page.keyboard.press("Escape"),
        lambda: page.mouse.click(5, 5),
    ):
        dialog = open_failure(page)
        close()
        expect(dialog).to_be_hidden()
        expect(page).to_have_url(url + "#tests")
        expect(page.locator("#grid .chip.failed")).to_be_focused()


def test_dragging_selects_text_in_the_dialog_and_leaves_it_open(page):
    dialog = open_failure(page)
    box = dialog.locator("pre", has_text="shard_sizes").bounding_box()

    for end in (box["x"] + 400, 1195):  # inside the dialog, and beyond its edge
        page.locator("#details-title").click()
        page.mouse.move(box["x"] + 5, box["y"] + 18)
        page.mouse.down()
        page.mouse.move(end, box["y"] + 40, steps=4)
        page.mouse.up()
        expect(dialog).to_be_visible()
        assert "def test_broken():" in page.evaluate("getSelection().toString()")


@presses("Copy command", "Copy traceback", "Copy output", "Copy link")
def test_the_copy_buttons_fill_the_clipboard(page):
    open_failure(page)
    command = page.locator(".command").text_content()
    assert command.startswith("accelci run --target npu")

    texts = {"command": command, "traceback": TRACEBACK, "output": "loading shard 0\n", "link": page.url}
    for what, text in texts.items():
        button = page.get_by_role("button", name=f"Copy {what}").first
        button.click()
        expect(button.locator("..").get_by_role("status")).to_have_text("Copied")
        assert clipboard(page) == text


@presses("result in details-body")
def test_a_link_to_a_failure_survives_a_reload_and_back(page):
    choose(page, "#outcome", "did not pass")
    dialog = open_failure(page)

    page.reload()
    expect(dialog).to_contain_text("assert shard_sizes() == 3")
    expect(page.locator("#outcome")).to_have_value("not-passed")

    dialog.get_by_role("link", name="cuda: passed").click()
    expect(dialog.locator("h3")).to_have_text("cuda: passed")
    page.go_back()
    expect(dialog.locator("h3")).to_have_text("npu: failed")
    page.go_back()
    expect(dialog).to_be_hidden()
    expect(page.locator("#shown")).to_have_text("4 of 506 tests")


def test_attempts_are_labelled_and_hold_their_own_errors(page):
    page.locator("#grid .chip.flaky").press("Enter")

    first, second = page.locator(".attempt").first, page.locator(".attempt").last
    expect(first).to_contain_text(re.compile("Attempt 1 of 2: failed.*ConnectionError"))
    expect(second).to_have_text("Attempt 2 of 2: passed. Took 1.0 s on devices 0, 1.")


@presses("search", "outcome", "target", "clear", "total")
def test_the_filters_and_the_table_agree_after_back_and_a_reload(page):
    choose(page, "#outcome", "did not pass")
    expect_rows(page, BROKEN, FLAKY, "a.py::test_double", "a.py::test_flash")
    choose(page, "#target", "npu")
    page.locator("#search").press_sequentially("flash")
    page.reload()
    expect_rows(page, "a.py::test_flash")

    page.get_by_role("link", name="Clear filters").click()
    expect(page.locator("#shown")).to_have_text("506 of 506 tests")
    page.go_back()
    expect(page.locator("#search")).to_have_value("flash")
    page.go_back()
    expect(page.locator("#search")).to_have_value("")
    expect_rows(page, BROKEN, "a.py::test_double", "a.py::test_flash")

    page.get_by_role("link", name="1 flaky").click()
    expect_rows(page, FLAKY)
    expect(page.locator("#target")).to_have_value("")


@presses("Workflow run", "artifacts-link", "Download", "lint-link", "usage-link", "tests-link")
def test_every_view_opens_and_the_filters_outlast_leaving_the_page(page):
    choose(page, "#outcome", "failed")
    page.get_by_role("link", name="Workflow run").click()
    expect(page.locator("body")).to_have_text("the page of run")
    page.go_back()
    expect_rows(page, BROKEN)

    page.get_by_role("link", name="Lint").click()
    expect(page.get_by_text("a.py:3 advice")).to_be_visible()
    page.get_by_role("link", name="Device time").click()
    expect(page.get_by_text("Device-minutes are")).to_be_visible()
    page.get_by_role("link", name="Tests", exact=True).click()
    expect(page.locator("#outcome")).to_have_value("failed")
    page.get_by_role("link", name="Artifacts").click()
    expect(page.get_by_text("trace.json")).to_be_visible()
    page.get_by_role("link", name="Download").click()
    expect(page.locator("body")).to_have_text("the page of 7/artifacts/5")


def test_search_covers_what_is_shown_on_the_chosen_target(page):
    for text, names in [
        ("FLASH attention", ["a.py::test_flash"]),
        ('"to the host"', [FLAKY]),
        ("connectionerror", [FLAKY]),
        ('"loading shard 1"', [BROKEN]),
        ("shard_sizes", [BROKEN]),
    ]:
        page.locator("#search").fill(text)
        expect_rows(page, *names)
    expect(page.locator("#grid")).to_contain_text("Found in its details: >   assert shard_sizes() == 3")

    choose(page, "#target", "xpu")

    expect(page.locator("#shown")).to_have_text("No test matches")


@presses("more")
def test_show_more_adds_rows_and_moves_the_focus_to_them(page):
    for rows in (400, 506):
        page.locator("#more").click()
        expect(page.locator("#grid tbody tr")).to_have_count(rows)
    expect(page.locator("#grid tbody tr").nth(400).locator("a")).to_be_focused()
    expect(page.locator("#more")).to_be_hidden()


@presses("whole-log", "log", "log-test", "logs-job", "logs-link", "result in log-text", "test-log")
def test_logs_name_their_tests_and_empty_ones_are_left_out(page):
    open_failure(page).get_by_role("link", name="whole log").last.click()
    expect(page.locator("dialog")).to_be_hidden()
    expect(page.locator("#log-text pre")).to_have_text(["hello\n=== not a test", "loading shard 1"])
    labels = [f"ranks, rank {rank}: test_chatty, test_broken[a b&c#%]" for rank in (0, 1)]
    expect(page.locator("#log option")).to_have_text(labels)

    choose(page, "#log", "ranks, rank 0")
    choose(page, "#log-test", BROKEN)
    page.reload()
    expect(page.locator("#log-text pre")).to_have_text(["loading shard 0"])

    choose(page, "#log-test", CHATTY)
    page.locator("#log-text .chip").click()
    page.locator("dialog").get_by_role("link", name="ranks, rank 1").click()
    expect(page.locator("#log")).to_have_value("logs/ranks/1-rank1.log")
    page.get_by_role("link", name="Logs").click()
    choose(page, "#logs-job", "cpu")
    expect(page.locator("#log-facts")).to_have_text("This job has no log with any output.")


def test_a_script_that_passed_links_to_its_suites_logs(page, tmp_path):
    logs = Logs(tmp_path / "cpu", pytest.fail)
    for suite in ("other", "train"):
        logs.for_gang(suite, 1, suite)[0].write(f"output of {suite}".encode())
    page.goto(
        write(tmp_path, Evidence(results=[job("cpu", [passed("train", suite="train")], logs=logs.titles)]))
    )

    page.locator("#grid .chip").click()
    page.locator(".test-log").click()

    expect(page.locator("#log-text")).to_have_text("output of train")


def centre_of(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2


@presses("timeline-link", "zoom", "bar", "timeline-job")
def test_the_timeline_keeps_its_place_when_zoomed_and_reloaded(page):
    page.get_by_role("link", name="Timeline").click()
    failure, zoom = page.locator(".bar.failed[title*=test_broken]").first, page.locator("#zoom")
    for _ in range(4):
        zoom.press("ArrowRight")
    middle = centre_of(page.locator("#lanes-box")) + 40  # half of the labels' width
    page.mouse.move(middle, page.locator("#lanes").bounding_box()["y"] + 30)
    page.mouse.wheel(round(failure.bounding_box()["x"] - middle), 0)
    expect(page).to_have_url(re.compile(r"at=(39\.9|40)"))

    for _ in range(4):
        zoom.press("ArrowRight")
    assert failure.bounding_box()["x"] == pytest.approx(middle, abs=10)
    page.reload()
    assert failure.bounding_box()["x"] == pytest.approx(middle, abs=10)
    failure.click()
    expect(page.get_by_role("dialog", name=BROKEN)).to_be_visible()
    page.keyboard.press("Escape")
    assert failure.bounding_box()["x"] == pytest.approx(middle, abs=10)

    choose(page, "#timeline-job", "cpu")
    expect(page.locator(".bar")).to_have_count(2)
    expect(zoom).to_have_value("0")


@presses("group of bars")
def test_short_tests_fill_their_time_and_tests_that_share_a_device_do_not_cover_each_other(page):
    page.get_by_role("link", name="Timeline").click()
    lane = page.get_by_role("group", name="Device 0")
    group = lane.get_by_role("button", name="500 tests: passed")
    assert group.bounding_box()["width"] == pytest.approx(lane.bounding_box()["width"] * 5 / 60, abs=1)
    upper, lower = (lane.get_by_role("button", name=name) for name in ("test_chatty", "test_beside"))
    assert upper.bounding_box()["y"] + upper.bounding_box()["height"] <= lower.bounding_box()["y"]

    page.locator("#zoom").focus()
    page.keyboard.press("Tab")
    expect(group).to_be_focused()
    page.keyboard.press("ArrowRight")
    expect(upper).to_be_focused()

    group.click()
    lane.locator(".group").nth(2).click()
    expect(lane.get_by_role("button", name="test_quick[250]")).to_be_in_viewport()


@pytest.mark.parametrize("width", [390, 700])
def test_on_a_narrow_screen_the_failing_target_is_in_sight_and_named(page, width):
    page.set_viewport_size({"width": width, "height": 800})

    failure = page.locator("#grid .chip.failed")
    expect(failure).to_have_text("npu: failed", use_inner_text=True)
    expect(failure).to_be_in_viewport(ratio=1)
    open_failure(page)
    expect(page.get_by_role("button", name="Close")).to_be_in_viewport(ratio=1)
    page.keyboard.press("Escape")
    for view in page.locator("nav a").all():
        view.click()
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_colours_follow_the_systems_setting(page):
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 19, 24)")


def test_text_from_results_and_logs_stays_text(page, tmp_path):
    evidence = evidence_with("".join(PIECES))
    evidence.results[0].target = "a"
    (tmp_path / "a/logs").mkdir(parents=True)
    (tmp_path / "a/logs/a.log").write_text("the log <img src=x>")
    page.goto(write(tmp_path, evidence))

    expect(page.locator("#shown")).to_have_text("8 of 8 tests")
    page.locator("#grid .chip.failed").first.click()
    page.reload()
    expect(page.locator("#details-body")).to_contain_text("<img src=x onerror=document.title=1>")
    page.keyboard.press("Escape")
    for view in page.locator("nav a:visible").all():
        view.click()
    expect(page.locator("#log-text")).to_have_text("the log <img src=x>")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_an_address_with_any_text_or_from_another_run_opens_a_working_page(page, url):
    text = "<img src=x>%"
    fields = "q outcome target test suite nproc on job log part zoom at __proto__ view".split()  # noqa: SIM905

    for view in ("timeline", "logs", "constructor", "%"):
        page.goto(f"{url}#{view}?{urlencode(dict.fromkeys(fields, text))}%")
        expect(page.get_by_role("alert")).to_contain_text("does not have the result")
        expect(page.locator("section:visible")).to_have_count(1)
    expect(page.locator("#search")).to_have_value(text)
    assert page.locator("img").count() == 0


def test_a_report_with_no_results_opens(page, tmp_path):
    page.goto(write(tmp_path, Evidence()) + "#timeline")

    expect(page.locator("#shown")).to_have_text("0 of 0 tests")
