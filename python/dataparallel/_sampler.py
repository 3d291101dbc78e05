"""A batch sampler for PyTorch's DataLoader. It does not import PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from . import _core as dp

if TYPE_CHECKING:
    import numpy
    from numpy.typing import NDArray

_Data = TypeVar("_Data")
_STATE_VERSION = 1


class planned_batch(list[int]):
    """A batch's indices, and what the training loop must know of it. A data set's __getitems__ is given it too."""

    epoch: int
    step: int
    """The step's number within the epoch."""
    is_filler: bool
    """Whether it only keeps the ranks in step. Run the model on it all the same; its weights are 0."""
    ends_step: bool
    """Whether it is this rank's last batch of the step, after which the optimiser runs."""
    ends_epoch: bool
    cp_shard: dp.cp_shard
    """This rank among those that share the batch."""
    step_samples: int
    """The samples of the step in the whole job."""
    sample_loss_weight: float
    """The factor for the sum of its samples' losses that gives the step's mean, if gradients are averaged."""
    step_targets: int | None = None
    """The step's tokens that carry a loss, in the whole job. Like what follows, it is None without lengths."""
    loss_weight: float | None = None
    """The factor for the sum of its tokens' losses that gives the step's mean, if gradients are averaged."""
    pieces: NDArray[numpy.int64] | None = None
    """A row (sample, offset, length) for each index. Cut the samples to these if the plan truncates or splits."""

    _source: _pass | None = None

    def __getstate__(self) -> dict[str, Any]:
        # A DataLoader pickles the batches that it sends to workers, and only with workers does it read ahead.
        if self._source is not None:
            self._source.has_workers = True
        return {**vars(self), "_source": None}


class _place(NamedTuple):
    """A place in a run: `batches` of a rank's batches into a step."""

    epoch: int
    step: int
    batches: int = 0


class _saved(NamedTuple):
    at: dp.checkpoint
    batches: int
    ranks: int

    @staticmethod
    def read(state: Mapping[str, Any]) -> _saved:
        if not isinstance(state, Mapping) or not {"version", "checkpoint", "batches", "ranks"} <= state.keys():
            raise dp.checkpoint_error(f"batch_sampler: {state!r:.200} is not what its state_dict returns")
        if state["version"] != _STATE_VERSION:
            raise dp.checkpoint_error(f"batch_sampler: the state has version {state['version']}; use a later release")
        return _saved(dp.parse_checkpoint(state["checkpoint"]), state["batches"], state["ranks"])

    def state_dict(self) -> dict[str, Any]:
        return {"version": _STATE_VERSION, "checkpoint": str(self.at), "batches": self.batches, "ranks": self.ranks}


class batch_sampler:
    """One rank's batches, for `DataLoader(data_set, batch_sampler=...)`. One pass runs through all the epochs.

    `plan_of(epoch)` must give the same plan on every rank and on every call. `dealer` is `deal(...)` or `divide(...)`.
    `data_identity` and `future_may_differ` are those of `resume`.
    """

    def __init__(
        self,
        plan_of: Callable[[int], dp.plan] | dp.plan,
        dealer: dp.deal_adaptor,
        *,
        epochs: int = 1,
        data_identity: str = "",
        future_may_differ: bool = False,
    ) -> None:
        if not callable(plan_of) and not isinstance(plan_of, dp.plan):
            raise TypeError(f"plan_of must be a plan, not yet dealt, or a function of the epoch; it is {plan_of!r}")
        if not isinstance(dealer, dp.deal_adaptor):
            raise TypeError(f"dealer must be deal(rank=..., ranks=...) or divide(...); it is {dealer!r}")
        self._plan_of = plan_of
        self._dealer = dealer
        self._epochs = _count(epochs, "epochs")
        self._data_identity = data_identity
        self._future_may_differ = future_may_differ
        self._first_epoch = 0
        self._views: dict[int, dp.dealt_view] = {}
        self._sizes: dict[int, int] = {}
        self._loaded: _saved | None = None
        self._pass: _pass | None = None

    def __iter__(self) -> Iterator[planned_batch]:
        self._pass = _pass(self)
        return self._pass

    def __len__(self) -> int:
        """The batches of a pass that is not resumed. It plans each epoch, and under divide divides each step."""
        if self._epochs == dp.no_limit:
            raise TypeError("a batch_sampler without a last epoch has no length")
        epochs = range(self._first_epoch, self._first_epoch + self._epochs)
        for epoch in epochs:
            if epoch not in self._sizes:
                self._sizes[epoch] = sum(map(len, self._view(epoch)))
        return sum(self._sizes[epoch] for epoch in epochs)

    @property
    def epoch(self) -> int:
        """The epoch that the next pass starts in."""
        return self._first_epoch if self._loaded is None else self._loaded.at.epoch

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass start in that epoch, for a loop that makes a pass for each."""
        if epoch != self._first_epoch:
            self._first_epoch = _count(epoch, "epoch")
            self._pass = None

    def track(self, loader: Iterable[_Data]) -> Iterator[tuple[planned_batch, _Data]]:
        """Iterates over a DataLoader that has this sampler, and gives each planned_batch beside the loader's batch.

        state_dict then follows what this has given, however far the loader has read ahead.
        """
        if not getattr(loader, "in_order", True) or getattr(loader, "snapshot_every_n_steps", 1) != 1:
            raise dp.config_error("track: leave the loader's in_order and snapshot_every_n_steps at their defaults")
        if getattr(loader, "batch_sampler", self) is not self:
            raise dp.config_error("track: the loader has another sampler; give it this one as batch_sampler")
        loaded = iter(loader)
        source = self._pass
        if source is None:
            raise dp.config_error("track: the loader does not read this sampler; give it as batch_sampler")
        received = source.received = _cursor(self, source.given.start)
        # The loader comes first, so that it sees its own end.
        return ((batch, data) for data, batch in zip(loaded, received.batches, strict=True))

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch, as plain values. After a batch that ends a step it suits any ranks."""
        source = self._pass
        if source is None:
            return _cursor(self, self._loaded).state_dict()
        if source.received is not None:
            return source.received.state_dict()
        if source.has_workers and not source.loader_saves_state:
            raise dp.checkpoint_error(
                "batch_sampler: the loader's workers read ahead, so the sampler does not know which batches are done; "
                "iterate over sampler.track(loader), or save the state of a StatefulDataLoader"
            )
        source.loader_saves_state = False
        return source.given.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from there. If it is of another plan, that pass raises checkpoint_error."""
        self._loaded = _saved.read(state)
        self._pass = None

    def _view(self, epoch: int) -> dp.dealt_view:
        if epoch not in self._views:
            plan = self._plan_of(epoch) if callable(self._plan_of) else self._plan_of
            if not isinstance(plan, dp.plan):
                raise TypeError(f"plan_of must return a plan that is not yet dealt; it returned {plan!r}")
            # The loader may be an epoch ahead of the training loop.
            self._views = {**dict(list(self._views.items())[-1:]), epoch: plan | self._dealer}
        return self._views[epoch]


def _count(value: int, name: str) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"batch_sampler: {name} is {value!r}; it must be an integer")
    if value < 0:
        raise dp.config_error(f"batch_sampler: {name} is {value}; it must be 0 or more")
    return int(value)


class _cursor:
    """The batches of a pass from `start` on, and the place after the last one that was taken."""

    def __init__(self, sampler: batch_sampler, start: _saved | None) -> None:
        self.start = start
        self.batches = self._walk()
        self._sampler = sampler
        self._epochs = range(sampler._first_epoch, sampler._first_epoch + sampler._epochs)
        self._last: tuple[dp.dealt_view, _place] | None = None

    def state_dict(self) -> dict[str, Any]:
        if self._last is not None:
            mine, place = self._last
        elif self.start is not None:
            return self.start.state_dict()
        else:
            mine = self._sampler._view(self._epochs.start)
            place = _place(self._epochs.start, mine.whole.start)
        at = dp.make_checkpoint(mine, epoch=place.epoch, step=place.step, data_identity=self._sampler._data_identity)
        return _saved(at, place.batches, mine.ranks).state_dict()

    def _walk(self) -> Iterator[planned_batch]:
        first = self._epochs.start
        if self.start is not None:
            yield from self._batches_of(self.start.at.epoch, self._resumed(self.start), self.start.batches)
            first = max(first, self.start.at.epoch + 1)
        for epoch in range(first, self._epochs.stop):
            mine = self._sampler._view(epoch)
            if len(mine) == 0 and self._sampler._epochs == dp.no_limit:
                raise dp.config_error(f"batch_sampler: epoch {epoch} has no steps, so a run without end would hang")
            yield from self._batches_of(epoch, mine, 0)

    def _resumed(self, saved: _saved) -> dp.dealt_view:
        sampler, epoch = self._sampler, saved.at.epoch
        resume = dp.resume(saved.at, data_identity=sampler._data_identity, future_may_differ=sampler._future_may_differ)
        mine = sampler._view(epoch).whole | resume | sampler._dealer
        if epoch not in self._epochs and (epoch + 1 != self._epochs.start or len(mine) != 0):
            raise dp.checkpoint_error(
                f"batch_sampler: the state is in epoch {epoch}, but the pass is of {sampler._epochs} epochs from "
                f"{self._epochs.start} on; call set_epoch({epoch}), or raise epochs"
            )
        if saved.batches != 0 and (saved.ranks != mine.ranks or len(mine) == 0 or not 0 < saved.batches < len(mine[0])):
            raise dp.checkpoint_error(
                f"batch_sampler: the state is {saved.batches} batches into step {saved.at.step} on {saved.ranks} "
                f"ranks, and cannot go on with this dealer for {mine.ranks}; save it after a batch that ends a step"
            )
        return mine

    def _batches_of(self, epoch: int, mine: dp.dealt_view, done: int) -> Iterator[planned_batch]:
        for k, step in enumerate(mine):
            samples = step.samples
            targets = step.targets if step[0].has_lengths else None
            for slot in range(done if k == 0 else 0, len(step)):
                view = step[slot]
                batch = planned_batch(view[:].tolist())
                batch.epoch = epoch
                batch.step = step.number
                batch.is_filler = view.is_filler
                batch.ends_step = slot + 1 == len(step)
                batch.ends_epoch = batch.ends_step and k + 1 == len(mine)
                batch.cp_shard = view.cp_shard
                batch.step_samples = samples
                batch.sample_loss_weight = dp.sample_loss_weight(view, samples, averaged_over=mine.ranks)
                if targets is not None:
                    batch.step_targets = targets
                    batch.loss_weight = dp.loss_weight(view, targets, averaged_over=mine.ranks)
                    batch.pieces = view.pieces
                after = _place(epoch, batch.step + 1) if batch.ends_step else _place(epoch, batch.step, slot + 1)
                self._last = (mine, after)
                yield batch


class _pass(Iterator[planned_batch]):
    """What a loader iterates over. A StatefulDataLoader saves its state beside each batch that it reads ahead."""

    def __init__(self, sampler: batch_sampler) -> None:
        self._sampler = sampler
        self.given = _cursor(sampler, sampler._loaded)
        self.received: _cursor | None = None
        self.has_workers = False
        self.loader_saves_state = False
        self._failure: BaseException | None = None

    def __next__(self) -> planned_batch:
        if self._failure is not None:  # The generator has ended, which must not look like the end of the data.
            raise self._failure
        try:
            batch = next(self.given.batches, None)
        except BaseException as failure:
            self._failure = failure
            raise
        # A loaded state lasts until here, since a DataLoader also makes iterators that it never reads.
        if self._sampler._pass is self:
            self._sampler._loaded = None
        if batch is None:
            raise StopIteration
        batch._source = self
        return batch

    def state_dict(self) -> dict[str, Any]:
        self.loader_saves_state = True
        return self.given.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.given = _cursor(self._sampler, _saved.read(state))
        self._failure = None
        self._sampler._loaded = None
