"""A container's ids, judged by the simulated runtime on a host that has only the files handed over."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.hosts import MODELS, SimulatedHost, simulated_host, simulated_masks

from accelci import backends
from accelci.containers import seen_inside
from accelci.host.environment import changed

HOSTS = [(name, model, {}) for name, models in MODELS.items() for model in models]
HOSTS.append(("xpu", "two-tile", {"ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE"}))
HOSTS.append(("xpu", "two-tile", {"ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE", "ZE_AFFINITY_MASK": "1.1,2,3.0"}))


@pytest.mark.parametrize(("name", "model", "inherited"), HOSTS)
def test_a_mask_inside_selects_what_it_does_outside(tmp_path, name, model, inherited):
    host, backend = SimulatedHost(name, 8, tmp_path, model=model), backends.load(name)
    state = simulated_host.read(tmp_path / "site" / simulated_host.STATE_FILE)
    env = os.environ | host.env | inherited
    found = backend.discover(env)

    def selected(state, env, devices):
        return simulated_masks.resolve(state, changed(env, backend.mask(devices, env)))

    @given(st.sets(st.integers(0, len(found) - 1), min_size=1))
    def check(picks):
        leased = [found[n] for n in sorted(picks)]
        indexes = {index for parts in selected(state, env, leased) for index in parts}
        cards = {d["card"] for d in state["devices"] if d["index"] in indexes and name == "xpu"}
        within = state | {
            "devices": [d for d in state["devices"] if d["index"] in indexes or d["card"] in cards]
        }
        inside, changes = seen_inside(backend, leased)
        inner_env = changed(env, changes)
        assert simulated_masks.resolve(within, inner_env) == selected(state, env, leased)
        for outer, inner in zip(leased, inside, strict=True):
            assert outer.key == inner.key
            assert selected(within, inner_env, [inner]) == selected(state, env, [outer])

    check()
