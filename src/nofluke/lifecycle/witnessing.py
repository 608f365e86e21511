"""What a run learns of its base commit as it goes."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Mapping

from msgspec.structs import replace

from nofluke.gate.samples import same_definition
from nofluke.model.base_commit import BaseCommit, Doubt
from nofluke.model.summary import Summary


class Witnessing(ABC):
    """The part of a run's owner that keeps `plan.base`."""

    plan: Summary

    def doubt(self, *doubts: Doubt) -> None:
        """Why the base commit is no fair witness."""
        self._witnessed(doubts=tuple(dict.fromkeys((*self._witness.doubts, *doubts))))

    def without_base(self, why: str) -> None:
        """Judge by the stored counts. `why` reads on from "There is no base commit to run: "."""
        self.plan = replace(self.plan, against=None, base=BaseCommit(absent=why))
        self._store_witness()

    def lacks_base(self, names: Iterable[str]) -> None:
        """Cases that the base commit cannot run. None of its trials is asked for again."""
        self._witnessed(lacking=tuple(dict.fromkeys((*self._witness.lacking, *names))))

    def unchanged(self, names: Iterable[str]) -> None:
        """Cases for which both versions would send the very same request."""
        self._witnessed(unchanged=tuple(names))

    def base_defines(self, hashes: Mapping[str, str | None], known: Container[str]) -> None:
        """`hashes` are the cases of the base commit's own suite, and `known` all of today's."""
        ours = self.plan.cases
        self._witnessed(
            added=tuple(name for name in ours if name not in hashes),
            redefined=tuple(n for n in ours if not same_definition(hashes.get(n), ours[n].hash)),
            removed=tuple(name for name in hashes if name not in known),
        )

    @abstractmethod
    def _store_witness(self) -> None:
        """A resume may never run the base commit, and so not learn the same again."""

    @property
    def _witness(self) -> BaseCommit:
        return self.plan.base or BaseCommit()

    def _witnessed(self, **changes: object) -> None:
        if (witness := replace(self._witness, **changes)) != self.plan.base:
            self.plan = replace(self.plan, base=witness)
            self._store_witness()
