"""The service's registrations and its requests, at the loopback GitHub."""

import asyncio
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
        return [runner["name"] for runner in lender.github.registrations]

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
