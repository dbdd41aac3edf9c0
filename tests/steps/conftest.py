import pytest
from support.github.flow import Repository


@pytest.fixture
def repository(github, in_empty_folder, waits):
    """Makes one with cpu, cuda and npu targets. The arguments add YAML to the config, or to those places."""

    def make(more="", *, cuda="", npu="", targets="", suites="", path="accelci.yml"):
        config = f"""
targets:
  cpu: {{runs-on: ubuntu-latest, devices: 4}}
  cuda: {{runs-on: [self-hosted, cuda], devices: 8, {cuda}}}
  npu: {{runs-on: [self-hosted, npu], devices: 8, {npu}}}
  {targets}
suites:
  ranks: {{pytest: tests}}
  {suites}
{more}
"""
        return Repository(github, config, path)

    return make
