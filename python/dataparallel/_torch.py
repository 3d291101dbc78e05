"""A communicator from torch.distributed. PyTorch is imported only when one is made."""

from __future__ import annotations

from datetime import timedelta
from typing import TYPE_CHECKING, Any

from ._core import comm_error, communicator, config_error

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import ProcessGroup, Store, Work

# Gloo cannot be told to wait for ever. This is about the most milliseconds that an int holds.
_NO_DEADLINE = timedelta(days=24)
_BETWEEN_SIGNALS = timedelta(milliseconds=50)


def torch_communicator(group: ProcessGroup | None = None, *, timeout: float = 600.0) -> communicator:
    """Collective over `group`, by default the whole job: a communicator for its ranks.

    It talks through a Gloo group of its own, whatever the back end of `group`, so it never meets the model's
    collectives. `timeout` is the longest wait for another rank, in seconds.
    """
    import torch.distributed as dist

    if not dist.is_initialized():
        raise config_error(
            "torch_communicator: call torch.distributed.init_process_group first, or use single_communicator()"
        )
    if not 0.001 <= timeout <= _NO_DEADLINE.total_seconds():
        raise config_error(f"torch_communicator: timeout is {timeout} s; set it between 1 ms and 24 days")
    group = dist.group.WORLD if group is None else group
    if not isinstance(group, dist.ProcessGroup):
        raise config_error(f"torch_communicator: group is {group!r}; pass a process group that has this rank")
    try:
        store = group.get_group_store()
        # Every rank has made equally many before, so all find the same number.
        number = store.add(f"dataparallel/made/{group.rank()}", 1)
        own = dist.PrefixStore(f"dataparallel/{number}", store)
        gloo = _gloo_group(own, group.rank(), group.size(), timedelta(seconds=timeout))
    except RuntimeError as failure:
        raise comm_error(f"torch_communicator: the ranks have not met: {failure}") from failure
    return communicator._over(gloo)  # type: ignore[attr-defined]  # The stubs leave out private names.


def _as_tensor(data: bytearray) -> Tensor:
    import torch

    if not data:
        return torch.empty(0, dtype=torch.uint8, device="cpu")
    return torch.frombuffer(data, dtype=torch.uint8)


class _gloo_group:
    """The exchanges that the C++ collectives are made of."""

    def __init__(self, store: Store, rank: int, size: int, timeout: timedelta) -> None:
        import torch.distributed.distributed_c10d as c10d

        self.rank = rank
        self.size = size
        self._c10d: Any = c10d
        self._store = store
        self._timeout = timeout
        self._subgroups = 0
        self._group = self._c10d.ProcessGroupGloo(store, rank, size, timeout)
        self._work: Work | None = None  # It stays here, so that Gloo's thread never frees a tensor of Python's.

    def all_gather(self, mine: bytearray, has_deadline: bool) -> bytearray:
        everyones = bytearray(len(mine) * self.size)
        options = self._options(self._c10d.AllgatherOptions, has_deadline)
        self._wait(self._group._allgather_base(_as_tensor(everyones), _as_tensor(mine), options))
        return everyones

    def broadcast(self, data: bytearray, root: int, has_deadline: bool) -> bytearray:
        options = self._options(self._c10d.BroadcastOptions, has_deadline)
        options.rootRank = root
        self._wait(self._group.broadcast([_as_tensor(data)], options))
        return data

    def all_to_all(self, parts: bytearray, sent: list[int], received: list[int], has_deadline: bool) -> bytearray:
        arrived = bytearray(sum(received))
        options = self._options(self._c10d.AllToAllOptions, has_deadline)
        self._wait(self._group.alltoall_base(_as_tensor(arrived), _as_tensor(parts), received, sent, options))
        return arrived

    def subgroup(self, members: list[int]) -> _gloo_group:
        self._subgroups += 1
        store = self._c10d.PrefixStore(f"subgroup/{self._subgroups}/{members[0]}", self._store)
        return _gloo_group(store, members.index(self.rank), len(members), self._timeout)

    def _options(self, kind: type, has_deadline: bool) -> Any:  # noqa: ANN401
        options = kind()
        options.timeout = self._timeout if has_deadline else _NO_DEADLINE
        return options

    def _wait(self, work: Work) -> None:
        """Waits in short turns, between which Python runs its signal handlers."""
        self._work = work
        while not work.is_completed():
            try:
                work.wait(_BETWEEN_SIGNALS)
            except RuntimeError:  # The turn is over, or the exchange has failed, which the last wait raises again.
                continue
        work.wait()
