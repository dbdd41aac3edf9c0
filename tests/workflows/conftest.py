import pytest
from support.github.act import Consumer, copy_action


@pytest.fixture(scope="session")
def runner_disk(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runner")
    copy_action(directory / "action")
    return directory


@pytest.fixture
def consumer(github, tmp_path, runner_disk):
    return Consumer(github, tmp_path / "consumer", runner_disk)
