"""One comment, and it is always current."""

import pytest
from support.github import events, server
from support.github.flow import Run, accelci
from support.results import failed, job, passed

from accelci.results_file import write_results

MLU = "mlu: {runs-on: [self-hosted, mlu], devices: 2, required: false}"
XPU = "xpu: {runs-on: [self-hosted, xpu], devices: 2, required: false}"


def test_it_is_found_on_any_page_and_only_by_its_author(github, repository):
    repo = repository()
    github.add_comment(1, "dev", "hello")
    quote = github.add_comment(1, "dev", f"{repo.names.marker} pasted")
    other = github.add_comment(1, server.BOT, f"Another workflow quotes {repo.names.marker}")
    for _ in range(129):
        github.add_comment(1, "dev", "more")
    repo.run(events.push_to_pull(github))

    repo.run(events.push_to_pull(github), npu=[failed()])

    assert len(github.comments) == 133
    assert "1 failure on npu" in github.comments[132][1]["body"]
    assert quote["body"].endswith("pasted")
    assert other["body"].startswith("Another")


@pytest.mark.parametrize("after", [False, True])
def test_a_server_error_never_makes_a_second_one(github, repository, after):
    repo = repository()
    github.fail("POST .*/comments", 502, times=2, after=after)

    repo.run(events.push_to_pull(github))

    assert len(github.bot_comments()) == 1


def test_a_read_only_token_costs_the_comment_but_not_the_verdict_or_the_summary(github, repository):
    run = repository().start(events.push_to_pull(github))
    for target in run.targets:
        run.test(target)

    done = run.step("report", "report", "FOLDER/in", "--publish", GITHUB_TOKEN=server.READ_ONLY)

    assert done.exit_code == 0
    assert "::warning title=accelci::The comment was not posted" in done.output
    assert "Passed on cpu, cuda and npu" in done.summary
    assert not github.bot_comments()


def test_an_api_that_is_down_does_not_change_the_verdict(github, repository):
    run = repository().start(events.push_to_pull(github))
    github.fail(".", 503, times=1000)

    assert run.finish().verdict == 0


def test_a_rerun_of_one_job_replaces_only_its_result(github, repository):
    repo = repository()
    run = repo.run(events.push_to_pull(github), cuda=[failed()], npu=[failed()])

    github.restart(run.id, everything=False)
    repo.follow(run)
    assert "A re-run is in progress" in repo.comment
    run.test("npu")
    assert run.conclude().verdict == 1
    assert "1 failure on cuda\n" in repo.comment

    github.restart(run.id, everything=False)
    run.test("cuda")
    assert run.conclude().verdict == 0
    assert "Passed on cpu, cuda and npu" in repo.comment


def test_a_result_from_before_the_plan_does_not_count(github, repository):
    repo = repository()
    run = repo.run(events.push_to_pull(github))
    github.restart(run.id, everything=False)
    run.plan()
    run.test("cpu")
    run.test("cuda")

    assert run.conclude().verdict == 1
    assert "No results from npu" in repo.comment


def test_an_older_commit_that_finishes_last_does_not_take_the_comment_back(github, repository):
    repo = repository()
    old = repo.start(events.push_to_pull(github))
    new = repo.run(events.push_to_pull(github))
    current = repo.comment

    old.finish(npu=[failed()])

    assert repo.comment == current
    assert new.event.head["sha"][:7] in current
    assert github.latest_statuses(old.event.head["sha"])["accelci / npu"]["state"] == "failure"


def test_a_writer_that_took_anothers_turn_posts_what_that_one_would_have(github, repository):
    repo = repository()
    old = repo.start(events.push_to_pull(github))
    new = repo.start(events.push_to_pull(github))
    for target in new.targets:
        new.test(target)
    new.end("cancelled")  # GitHub dropped its report job

    old.finish(npu=[failed()])

    assert "✅ accelci: Passed on cpu, cuda and npu" in repo.comment
    assert github.latest_statuses(new.event.head["sha"])["accelci / npu"]["state"] == "success"


def test_a_new_push_takes_down_the_old_verdict_but_starts_no_comment(github, repository):
    repo = repository()
    first = repo.start(events.push_to_pull(github))
    repo.follow(first)
    assert not github.bot_comments()
    first.finish()

    second = Run(repo, events.push_to_pull(github), "required")
    repo.follow(second)

    assert f"⏳ accelci: Running\nCommit `{second.event.head['sha'][:7]}`" in repo.comment


@pytest.mark.parametrize("planned", [False, True])
def test_a_cancelled_run_says_so(github, repository, planned):
    repo = repository()
    repo.run(events.push_to_pull(github))
    run = Run(repo, events.push_to_pull(github), "required")
    if planned:
        run.plan().test("cpu")

    repo.follow(run.end("cancelled"))

    assert (
        f"🚫 accelci: {'Cancelled on cuda and npu' if planned else 'The workflow was cancelled'}"
        in repo.comment
    )


def test_two_configs_keep_their_own_comments_and_statuses(github, repository):
    main, nightly = repository(), repository(path="nightly.yml")
    for failing in (main, nightly):
        event = events.push_to_pull(github)
        for repo in (main, nightly):
            repo.run(event, npu=[failed() if repo is failing else passed()])

    assert len(github.bot_comments()) == 2
    assert "✅ accelci: Passed" in main.comment
    assert "❌ accelci-nightly: 1 failure on npu" in nightly.comment
    assert "-c nightly.yml" in nightly.comment
    statuses = github.latest_statuses(event.head["sha"])
    assert [statuses[f"{name} / npu"]["state"] for name in ("accelci", "accelci-nightly")] == [
        "success",
        "failure",
    ]


def test_nothing_waits_for_an_optional_target_and_each_is_added_when_it_arrives(github, repository):
    repo = repository(targets=f"{MLU}\n  {XPU}")
    event = events.push_to_pull(github)
    optional = repo.start(event, "optional")
    required = repo.run(event)

    assert (required.targets, optional.targets) == (["cpu", "cuda", "npu"], ["mlu", "xpu"])
    assert required.verdict == 0
    assert "✅ accelci: Passed on cpu, cuda and npu" in repo.comment
    assert "⏳ mlu (optional) | ⏳ xpu (optional)" in repo.comment

    optional.test("mlu", [failed()])
    optional.report("mlu")

    assert "✅ accelci: Passed on cpu, cuda and npu; optional mlu failed" in repo.comment
    assert "❌ mlu (optional) | ⏳ xpu (optional)" in repo.comment

    optional.report("xpu")  # it has queued for a day

    assert "xpu (optional): did not report" in repo.comment
    assert "✅ accelci" in repo.comment


def test_an_optional_target_that_ends_first_does_not_give_the_verdict(github, repository):
    repo = repository(targets=MLU)
    event = events.push_to_pull(github)
    required = repo.start(event)

    repo.run(event, "optional")
    assert "⏳ accelci: Running on cpu, cuda and npu" in repo.comment

    required.finish()
    assert "Passed on cpu, cuda, npu and mlu" in repo.comment


@pytest.mark.parametrize("happen", [events.push, events.push_to_pull])
def test_a_workflow_that_cannot_see_the_others_results_leaves_their_posts_alone(github, repository, happen):
    repo = repository(targets=MLU)
    event = happen(github)
    repo.run(event)
    before = github.bot_comments()
    github.fail("GET .*/actions/runs", 500, times=100)

    optional = repo.run(event, "optional", mlu=[failed()])

    states = [status["state"] for status in github.latest_statuses(event.head["sha"]).values()]
    assert states == ["success", "success", "success", "failure"]
    assert github.bot_comments() == before
    assert optional.reported.summary.startswith("### ❌ accelci: 1 failure on mlu")


def test_a_target_that_is_switched_off_is_shown_and_not_waited_for(github, repository):
    repo = repository()
    run = repo.start(events.push_to_pull(github), ACCELCI_DISABLED="NPU, gone").finish()

    assert (run.targets, run.verdict) == (["cpu", "cuda"], 0)
    assert "npu: switched off by the variable `ACCELCI_DISABLED`" in repo.comment


def test_given_no_plan_the_report_derives_one_from_the_config_and_the_event(github, repository, tmp_path):
    repo = repository(npu="when: {paths: npu/}")
    run = Run(repo, events.push_to_pull(github), "required")
    (tmp_path / "mine").mkdir()
    write_results(job("cpu", [passed()], commit=run.event.sha), tmp_path / "mine")

    assert run.step("report", "report", "mine", "--publish").exit_code == 1
    assert "No results from cuda\n" in repo.comment
    assert "npu: not selected" in repo.comment


def test_publishing_without_a_token_says_what_is_missing(repository, tmp_path):
    write_results(job("cpu", [passed()]), tmp_path)

    done = accelci("report", ".", "--publish")

    assert done.exit_code == 2
    assert "needs GITHUB_TOKEN" in done.output


@pytest.mark.parametrize("source", [server.REPOSITORY, events.FORK])
def test_a_full_matrix_costs_ten_requests_and_one_per_target(github, repository, source):
    repo = repository(
        cuda="shards: 127, hosted: true",
        npu="shards: 127, hosted: true",
        targets=MLU[:-1] + ", hosted: true}",
    )
    event = events.push_to_pull(github, repo=source)
    optional, run = repo.run(event, "optional"), repo.start(event)
    for entry in run.matrix:
        run.test(entry["id"])
    github.requests.clear()
    run.conclude()
    if source is events.FORK:
        github.requests.clear()
        repo.follow(run)

    assert len(run.matrix) + len(optional.matrix) == 256
    assert "256 passed" in repo.comment
    assert len(github.requests) <= 10 + 4, github.requests
