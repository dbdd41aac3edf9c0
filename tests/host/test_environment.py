"""Changes to an environment, and the variables that tests do not get."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelci.host.environment import changed, changes_between, for_tests
from accelci.worker.site import accelci_rendezvous as rendezvous

environments = st.dictionaries(st.sampled_from("ABCD"), st.sampled_from(["", "1", "2"]))


@given(environments, environments)
def test_the_changes_between_two_environments_turn_one_into_the_other(old, new):
    assert changed(old, changes_between(old, new)) == new


def ones(names):
    return dict.fromkeys(names.split(), "1")


LAUNCHERS = {
    "torchrun": "RANK LOCAL_RANK WORLD_SIZE LOCAL_WORLD_SIZE MASTER_ADDR MASTER_PORT TORCHELASTIC_RUN_ID",
    "training operator": "RANK WORLD_SIZE MASTER_ADDR MASTER_PORT PET_NNODES PET_NODE_RANK PET_MASTER_ADDR",
    "deepspeed": "RANK LOCAL_RANK WORLD_SIZE LOCAL_SIZE CROSS_RANK CROSS_SIZE",
    "lightning": "LOCAL_RANK NODE_RANK WORLD_SIZE MASTER_PORT",
    "srun": "SLURM_JOB_ID SLURM_NTASKS SLURM_PROCID SLURM_NODELIST SLURMD_NODENAME PMI_RANK PMI_FD",
    "mpirun": "OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE OMPI_MCA_ess OMPI_MCA_orte_hnp_uri PMIX_RANK",
    "jsrun": "JSM_NAMESPACE_RANK JSM_NAMESPACE_SIZE",
}


@pytest.mark.parametrize("names", LAUNCHERS.values(), ids=LAUNCHERS)
def test_a_launchers_variables_are_dropped_and_its_settings_stay(names):
    settings = ones("OMPI_MCA_btl OMPI_ALLOW_RUN_AS_ROOT PMIX_MCA_gds SLURM_CONF PET_TEE LORA_RANK HOME")
    assert for_tests(ones(names) | settings) == settings


@pytest.mark.parametrize("around", ["", LAUNCHERS["srun"], "MASTER_ADDR MASTER_PORT"])
def test_a_size_without_a_rank_is_the_users_setting(around):
    assert for_tests(ones(f"WORLD_SIZE LOCAL_SIZE {around}")) == ones("WORLD_SIZE LOCAL_SIZE")


OURS = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "17001"}


def address_in(env):
    return {name: env[name] for name in OURS if name in env}


def offered(changes, names="MASTER_ADDR MASTER_PORT"):
    return changed(OURS | {rendezvous.PORT_VARIABLE: "17001", rendezvous.OFFERED_VARIABLE: names}, changes)


@pytest.mark.parametrize(
    ("env", "seen", "restored"),
    [
        (offered({}), {}, OURS),
        (offered({"RANK": "0"}), OURS, OURS),
        (offered({}, "MASTER_PORT"), {"MASTER_ADDR": "127.0.0.1"}, OURS),
        (offered({"MASTER_ADDR": "node7"}), {"MASTER_ADDR": "node7"}, OURS | {"MASTER_ADDR": "node7"}),
        (offered({"MASTER_PORT": "80"}), OURS | {"MASTER_PORT": "80"}, OURS | {"MASTER_PORT": "80"}),
        (offered({"MASTER_PORT": None}), {}, {"MASTER_ADDR": "127.0.0.1"}),
    ],
    ids=["plain", "rank", "address in the config", "own address", "own port", "null"],
)
def test_only_what_accelci_made_up_is_hidden_and_restored(env, seen, restored):
    rendezvous.hide(env)
    assert address_in(env) == seen
    rendezvous.restore(env)
    assert address_in(env) == restored


def test_a_pytest_that_a_test_starts_keeps_the_address_that_the_test_gave_it():
    env = offered({})
    rendezvous.hide(env)
    env |= OURS
    rendezvous.hide(env)
    assert address_in(env) == OURS
