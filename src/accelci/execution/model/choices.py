"""What the command line of `accelci run` changes about a job."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from accelci.execution.model.pytest_arguments import PytestArguments
from accelci.results import Rerun


@dataclass(frozen=True, kw_only=True)
class Choices:
    """The defaults give the whole job, as CI runs it."""

    suites: Sequence[str] = ()
    tests: Sequence[str] = ()
    in_order: bool = False
    reruns: Sequence[Rerun] = ()  # of `--failed`
    axes: dict[str, str] = field(default_factory=dict)
    pytest: PytestArguments = field(default_factory=PytestArguments)
    timeout: float | None = None
    repeat: int = 0
    seed: int | None = None
    hash_seed: int | None = None
    lists_only: bool = False

    @property
    def is_partial(self) -> bool:
        """Whether the run is certain to be narrower than its job, or unlike it."""
        has_seed = self.seed is not None or self.hash_seed is not None
        is_altered = self.in_order or self.pytest.words or self.timeout or self.repeat or has_seed
        return bool(self.tests or self.reruns or is_altered)
