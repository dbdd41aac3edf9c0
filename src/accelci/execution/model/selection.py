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

    def matches(self, name: str) -> set[str]:
        """Return the values of `--test` that name this case. A file's error concerns every test in it."""
        return {test for test in self.tests if is_within(name, test) or is_within(test, name)}

    def includes(self, suite: str, name: str, placed_with: str = "") -> bool:
        """`placed_with` is another test, whose shard this one must share."""
        is_named = not self.tests or bool(self.matches(name))
        return is_named and (not self.shard or self.shard.owns(suite, placed_with or name))
