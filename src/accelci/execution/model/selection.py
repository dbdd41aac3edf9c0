"""Which of the collected tests are this job's, after `--test` and shards."""

from collections.abc import Sequence
from dataclasses import dataclass

from accelci.node_ids import is_within
from accelci.shards import ShardFilter


@dataclass(frozen=True)
class Selection:
    """The values of `--test`, and the job's shard."""

    tests: Sequence[str] = ()
    shard: ShardFilter | None = None
    in_order: bool = False  # of the values of --test

    def matches(self, name: str) -> set[str]:
        """Return the values of `--test` that name this case. A file's error concerns every test in it."""
        return {test for test in self.tests if is_within(name, test) or is_within(test, name)}

    def turn_of(self, name: str) -> int:
        """Return the number of the first value of `--test` that names this test, if their order counts."""
        return min(map(self.tests.index, self.matches(name)), default=0) if self.in_order else 0

    def includes(self, suite: str, name: str, placed_with: str = "") -> bool:
        """`placed_with` is another test, whose shard this one must share."""
        is_named = not self.tests or bool(self.matches(name))
        return is_named and (not self.shard or self.shard.owns(suite, placed_with or name))
