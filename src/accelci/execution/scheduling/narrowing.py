"""Decides which files a gang must collect, once a gang of its kind has collected them all. Pure."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from accelci.execution.model.work import GangKind
from accelci.results import file_of
from accelci.worker import protocol


class _Outline(NamedTuple):
    """A whole collection, by file."""

    files: dict[str, list[protocol.Item]]  # in pytest's order
    inert: tuple[str, ...]  # importing these changes nothing for other files


class Narrowing:
    """Chooses the files for a suite's later gangs. It owns the outline of each whole collection."""

    def __init__(self) -> None:
        self._outlines: dict[GangKind, _Outline] = {}
        self._is_off = False

    def learn(
        self, kind: GangKind, items: Iterable[protocol.Item], ranks: Sequence[protocol.Collection]
    ) -> None:
        """Take in the first collection by gangs of this kind."""
        if not ranks or any(rank.inert_files is None or rank.digest != ranks[0].digest for rank in ranks):
            return
        runs = [(file, list(run)) for file, run in itertools.groupby(items, lambda item: file_of(item.name))]
        # If the files' tests are interleaved, as for a session fixture's parameters, each file's order
        # depends on the others.
        if len(files := dict(runs)) == len(runs):
            inert = set.intersection(*(set(rank.inert_files or ()) for rank in ranks))
            self._outlines[kind.collects_as] = _Outline(files, tuple(sorted(inert)))

    def is_possible(self, kind: GangKind) -> bool:
        return not self._is_off and not kind.experiment and kind.collects_as in self._outlines

    def only(self, kind: GangKind, needed: Collection[str]) -> protocol.OnlyFiles | None:
        """Return what a gang that runs tests of these files must collect, or None for everything."""
        files, inert = self._outlines[kind.collects_as]
        if not set(needed) < files.keys():
            return None
        following = dict(itertools.pairwise(files))
        return protocol.OnlyFiles({file: following.get(file, "") for file in needed}, inert)

    def confirms(
        self, kind: GangKind, only: protocol.OnlyFiles, ranks: Iterable[protocol.Collection]
    ) -> bool:
        """Whether each rank has found in those files just what the whole collection did."""
        files = self._outlines[kind.collects_as].files
        expected = [item for file, items in files.items() if file in only.files for item in items]
        return all(
            [item for item in rank.items or () if file_of(item.name) in only.files] == expected
            for rank in ranks
        )

    def give_up(self) -> None:
        """Have every later gang collect the whole suite."""
        self._is_off = True
