"""The service's registrations and its requests, at the loopback GitHub."""

import asyncio
import threading
import time

import pytest
from support.runners.server import TOKEN

from accelci.github.errors import ApiError
from accelci.runner import registrations
from accelci.runner.api import Api
from accelci.runner.scope import Scope
from accelci.runner.setup import check_github
from accelci.runner.state import StateDirectory


@pytest.fixture
def api(lender):
    return Api(Scope.parse(lender.url), TOKEN)


def test_a_standby_is_replaced_before_it_goes_and_outlasts_a_failed_renewal(lender, api, monkeypatch):
    monkeypatch.setattr(registrations, "STANDBY_SECONDS", 0)  # due at every call
    monkeypatch.setattr("platform.node", lambda: "a-long-host-name" * 5)
    state = StateDirectory(lender.state)
    ours = registrations.Registrations(api, state, print)

    async def listed():
        await ours.remove_stale()
        return [runner["name"] for runner in lender.github.listed]

    async def renew():
        await ours.keep_standby(["cuda"], 1)
        [first] = await listed()
        lender.github.fail("POST .*jitconfig", 502, after=True)
        with pytest.raises(ApiError):
            await ours.keep_standby(["cuda"], 1)
        assert await listed() == [first]
        await ours.keep_standby(["cuda"], 1)
        [second] = await listed()
        assert second != first
        ours.drop_standby()
        assert await listed() == []

    with state.claim():
        asyncio.run(renew())


def test_a_stop_removes_a_standby_whose_request_was_under_way(lender, api, monkeypatch):
    state = StateDirectory(lender.state)
    ours = registrations.Registrations(api, state, print)
    register, resume, answered = api.register, threading.Event(), threading.Event()

    def slow_register(*arguments):
        resume.wait()
        try:
            return register(*arguments)
        finally:
            answered.set()

    monkeypatch.setattr(api, "register", slow_register)

    async def stop():
        check = asyncio.create_task(ours.keep_standby(["cuda"], 1))
        await asyncio.sleep(0)
        check.cancel()
        await asyncio.wait([check])
        tidying = asyncio.create_task(ours.remove_all(grace=60))
        await asyncio.wait([tidying], timeout=0.5)  # time enough to list too early
        resume.set()
        await tidying

    with state.claim():
        asyncio.run(stop())
    assert answered.wait(60)
    assert lender.github.listed == []


def test_a_request_waits_out_the_rate_limit_that_another_has_met(lender, api, monkeypatch):
    lender.github.fail("GET ", 429, headers={"retry-after": "3000"})
    with pytest.raises(ApiError):
        api.downloads()
    with pytest.raises(ApiError, match="rate limit lasts"):
        api.register("runner", ["cuda"], 1)

    asked_while_waiting, later = [], time.monotonic() + 2900

    def sleep(seconds):
        nonlocal later
        asked_while_waiting.append(len(lender.github.requests))
        later += seconds + 0.001

    monkeypatch.setattr(time, "monotonic", lambda: later)
    monkeypatch.setattr(time, "sleep", sleep)
    api.register("runner", ["cuda"], 1)
    assert asked_while_waiting == [1]


def test_checking_the_credential_does_not_page_through_the_runners(lender, api):
    other = {"status": "online", "busy": False, "labels": []}
    lender.github.runners["repo"] = [other | {"id": n, "name": f"other-{n}"} for n in range(250)]
    check_github(api, "")
    assert sum(request.endswith("/runners") for request in lender.github.requests) == 1
