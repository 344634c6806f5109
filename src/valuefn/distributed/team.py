"""The ranks of one solve. They take every decision together, and they fail together."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from valuefn.core.errors import ModelError
from valuefn.core.run import Run
from valuefn.core.threads import thread_count


def require_mpi() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the second if it finds no MPI library
        raise ModelError(
            f"MPI is not available ({error}). Install it with: pip install 'valuefn[mpi]', and "
            "pip install mpich unless the machines have an MPI of their own."
        ) from None
    return MPI


class Team:
    def __init__(self, comm: Any) -> None:
        self._mpi = require_mpi()
        if not isinstance(comm, self._mpi.Intracomm):
            raise TypeError(f"comm must be a communicator such as MPI.COMM_WORLD, not {comm!r}.")
        self.comm, self.rank, self.size = comm, comm.Get_rank(), comm.Get_size()
        self._failure: BaseException | None = None

    @contextlib.contextmanager
    def holding_errors(self) -> Iterator[None]:
        """For work on this rank alone. An error waits until `greatest` raises it on every rank."""
        try:
            yield
        except BaseException as error:
            self._failure = self._failure or error

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """For work on this rank alone, which all ranks then leave or fail in."""
        with self.holding_errors():
            yield
        self.greatest()

    def greatest(self, *numbers: float) -> list[float]:
        """Return the greatest of each number over the ranks."""
        found = np.array([self._failure is not None, *numbers], float)
        found[np.isnan(found)] = math.inf
        self.comm.Allreduce(self._mpi.IN_PLACE, found, self._mpi.MAX)
        if found[0]:
            raise self._shared_failure()
        return list(found[1:].tolist())

    def _shared_failure(self) -> BaseException:
        """An exception may not pickle, so the others get its message and the nearest kind."""
        own, self._failure = self._failure, None
        kinds = ModelError, TypeError, MemoryError, KeyboardInterrupt
        kind = next((kind for kind in kinds if isinstance(own, kind)), RuntimeError)
        told = self.comm.allgather(None if own is None else (kind, str(own) or repr(own)))
        rank, (kind, message) = next((rank, news) for rank, news in enumerate(told) if news)
        return own or kind(f"{message} (on rank {rank})")

    def require_same(self, description: object) -> None:
        for rank, other in enumerate(everyone := self.comm.allgather(description)):
            if other != everyone[0]:
                raise ModelError(
                    f"All ranks must solve the same model with the same options, but rank {rank} "
                    f"has {other} and rank 0 has {everyone[0]}."
                )

    def cuts(self, n_states: int) -> list[int]:
        """Rank ``k`` has the states from ``cuts[k]`` up to ``cuts[k + 1]``."""
        if n_states < self.size:
            raise ModelError(f"There are {self.size} ranks, but only {n_states} states to share.")
        return [n_states * rank // self.size for rank in range(self.size + 1)]

    def gathered(self, part: Any, cuts: list[int]) -> Any:
        """Join the ranks' arrays along their last axis, on every rank."""
        with self.together():
            whole = np.empty((*part.shape[:-1], cuts[-1]), part.dtype)
        for own, row in zip(np.atleast_2d(part), np.atleast_2d(whole), strict=True):
            self.comm.Allgatherv(np.ascontiguousarray(own), [row, np.diff(cuts)])
        return whole

    def threads(self, asked: int) -> int:
        """By default, the ranks on one machine share its cores."""
        machine = self.comm.Split_type(self._mpi.COMM_TYPE_SHARED)
        neighbours = int(machine.Get_size())
        machine.Free()
        return max(asked // neighbours, 1) if asked == thread_count(None) else asked


class TeamRun(Run):
    """A run whose clock runs out on all ranks at the same sweep."""

    def __init__(self, run: Run, team: Team) -> None:
        vars(self).update(vars(run))
        self.team, self.threads, self._is_late = team, team.threads(run.threads), False

    def greatest(self, *numbers: float) -> list[float]:
        """As `Team.greatest`. The same message carries whether any rank is out of time."""
        is_late, *found = self.team.greatest(super().out_of_time(), *numbers)
        self._is_late = bool(is_late)
        return found

    def out_of_time(self) -> bool:
        return self._is_late

    def report(self, *progress: Any, **more: Any) -> None:
        with self.team.holding_errors():
            super().report(*progress, **more)


class Exchange:
    """Sends each rank the values that its rows need from other blocks: its halo."""

    def __init__(self, team: Team, cuts: list[int], halo: Any) -> None:
        """``halo`` has those states' numbers, sorted."""
        self._comm, self._taking = team.comm, np.diff(np.searchsorted(halo, cuts))
        self._giving = np.array(team.comm.alltoall(self._taking.tolist()))
        with team.together():
            self._wanted = np.empty(self._giving.sum(), np.int64)
            self._outbox, self._inbox = np.empty(self._wanted.size), np.empty(halo.size)
        team.comm.Alltoallv([halo.astype(np.int64), self._taking], [self._wanted, self._giving])
        self._wanted -= cuts[team.rank]

    def __call__(self, own: NDArray[Any]) -> NDArray[Any]:
        """Return the halo's values, in the precision of ``own``. They hold until the next call."""
        outbox = self._outbox.view(own.dtype)[: self._outbox.size]
        inbox = self._inbox.view(own.dtype)[: self._inbox.size]
        own.take(self._wanted, out=outbox, mode="clip")  # the default mode would copy again
        self._comm.Alltoallv([outbox, self._giving], [inbox, self._taking])
        return inbox
