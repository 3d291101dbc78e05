"""Tokens a second from a feed in Python, beside the same feed in C++ and PyTorch's DataLoader.

Usage: python bench/python/feed.py PATH_OF_BENCH_PYTHON_FEED [MAX_TOKENS...]
"""

import statistics
import subprocess
import sys
import tempfile
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import Any

import dataparallel as dp
import numpy as np
import torch

DOCUMENTS = 100_000
EPOCHS = 4
ROUNDS = 3
BASELINE_TOKENS = 20_000_000
PACKED_TOGETHER = 8  # About so many packs come of one call of the packing collator: a step's.

Batch = dict[str, Any]


def write_corpus(folder: Path) -> np.ndarray:
    """About 60 million 16-bit tokens, where 0 ends a document. Returns where each starts, and the end."""
    draw = np.random.default_rng(1)
    starts = np.concatenate([[0], np.cumsum(draw.lognormal(6, 1, DOCUMENTS).astype("int64").clip(2, 4096))])
    tokens = draw.integers(1, 50_000, starts[-1], dtype="uint16")
    tokens[starts[1:] - 1] = 0
    np.save(folder / "tokens.npy", tokens)
    return starts


class MappedDocuments(torch.utils.data.Dataset):
    def __init__(self, folder: Path, starts: np.ndarray) -> None:
        self.tokens = np.asarray(np.load(folder / "tokens.npy", mmap_mode="r"))
        self.starts = starts.tolist()

    def __getitem__(self, document: int) -> np.ndarray:
        return self.tokens[self.starts[document] : self.starts[document + 1]]


POSITIONS = np.arange(4096)


def collate_pack(documents: list[np.ndarray]) -> Batch:
    """What the preset hugging_face gives, in a few calls of NumPy."""
    lengths = [len(document) for document in documents]
    offsets = np.array([0, *accumulate(lengths)], "int32")
    tokens = np.concatenate(documents, dtype="int64")
    labels = np.empty(len(tokens) + 1, "int64")
    labels[:-1] = tokens
    labels[offsets] = -100
    return {
        "input_ids": tokens[None],
        "position_ids": np.concatenate([POSITIONS[:length] for length in lengths])[None],
        "labels": labels[None, :-1],
        "shift_labels": labels[None, 1:],
        "seq_idx": POSITIONS[: len(lengths)].astype("int32").repeat(lengths)[None],
        "cu_seq_lens_q": offsets,
        "cu_seq_lens_k": offsets,
        "max_length_q": max(lengths),
        "max_length_k": max(lengths),
        "use_cache": False,
    }


def pack_and_collate(max_tokens: int, documents: list[np.ndarray]) -> list[Batch]:
    """Best fit, the longest first."""
    rooms: list[int] = []  # Ascending: the free tokens of each pack.
    packs: list[list[np.ndarray]] = []
    for document in sorted(documents, key=len, reverse=True):
        at = bisect_left(rooms, len(document))
        room, pack = (rooms.pop(at), packs.pop(at)) if at < len(rooms) else (max_tokens, [])
        pack.append(document)
        at = bisect_left(rooms, room - len(document))
        rooms.insert(at, room - len(document))
        packs.insert(at, pack)
    return [collate_pack(pack) for pack in packs]


def require_same(ours: Iterable[Batch], theirs: Iterable[Batch]) -> None:
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_equal(one, other)
        if any(np.asarray(one[name]).dtype != np.asarray(other[name]).dtype for name in one):
            sys.exit("the feed and the baseline give different types")


def rate(make: Callable[[], Iterable[Batch]]) -> float:
    start = time.perf_counter()
    return sum(batch["input_ids"].shape[1] for batch in make()) / (time.perf_counter() - start)


def compare(program: str, folder: Path, starts: np.ndarray, max_tokens: int) -> None:
    comm = dp.single_communicator()
    source = dp.token_records(dp.mapped_storage(folder), ["tokens.npy"], end_of_document=0)

    def plan_of(epoch: int) -> dp.plan:
        shuffled = dp.indices(len(source)) | dp.shuffle(seed=1, epoch=epoch)
        return shuffled | dp.pack(source.lengths, max_tokens=max_tokens, batches_per_step=8)

    def in_cpp(workers: int) -> float:
        return float(subprocess.check_output([program, folder, str(max_tokens), str(workers), str(EPOCHS)]))

    def fed(as_tensor: Callable[[np.ndarray], torch.Tensor] | None, workers: int) -> Iterable[Batch]:
        collate = dp.collate_tokens(preset="hugging_face")
        feed = dp.feed(
            comm, dp.mesh(comm), plan_of, source, collate, as_tensor=as_tensor, epochs=EPOCHS, workers=workers
        )
        return (batch.data for batch in feed)

    # The DataLoaders give NumPy's arrays, which pass between processes many times as quickly as small tensors do.
    loader = partial(torch.utils.data.DataLoader, MappedDocuments(folder, starts))
    packs = [list(batch) for step in plan_of(0) for batch in step][: BASELINE_TOKENS // max_tokens]
    given_packs = partial(loader, batch_sampler=packs, collate_fn=collate_pack)
    require_same(islice(fed(None, 0), 100), islice(given_packs(), 100))

    def packing(workers: int) -> Iterable[Batch]:
        mean_length = starts[-1] / DOCUMENTS
        order = torch.utils.data.RandomSampler(range(DOCUMENTS), num_samples=int(BASELINE_TOKENS / mean_length))
        size, collate = int(PACKED_TOGETHER * max_tokens / mean_length), partial(pack_and_collate, max_tokens)
        return chain.from_iterable(loader(size, sampler=order, collate_fn=collate, num_workers=workers))

    ways: dict[str, Callable[[int], float]] = {
        "C++": in_cpp,
        "Python, NumPy": lambda n: rate(partial(fed, None, n)),
        "Python, torch.from_numpy": lambda n: rate(partial(fed, torch.from_numpy, n)),
        "Python, torch.from_dlpack": lambda n: rate(partial(fed, torch.from_dlpack, n)),
        "DataLoader, packing": lambda n: rate(partial(packing, n)),
        "DataLoader, given packs": lambda n: rate(partial(given_packs, num_workers=n)),
    }
    rounds = [{(way, n): run(n) for n in range(3) for way, run in ways.items()} for _ in range(ROUNDS)]
    rates = {way: [statistics.median(one[way, n] for one in rounds) for n in range(3)] for way in ways}
    print(f"batches of {max_tokens} tokens: M tokens/s with 0, 1 and 2 workers; best over C++ and each DataLoader")
    for way, each in rates.items():
        ratios = (max(each) / max(rates[other]) for other in ways if not other.startswith("Python"))
        print(f"{way:26}", *(f"{one / 1e6:7.0f}" for one in each), *(f"{ratio:6.2f}" for ratio in ratios))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        corpus = write_corpus(Path(temporary))
        for size in sys.argv[2:] or ["8192"]:
            compare(sys.argv[1], Path(temporary), corpus, int(size))
