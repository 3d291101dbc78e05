"""Tokens a second from a feed in Python, beside the same feed in C++ and PyTorch's DataLoader.

Usage: python bench/python/feed.py PATH_OF_BENCH_PYTHON_FEED [MAX_TOKENS...]
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import dataparallel as dp
import numpy as np
import torch

DOCUMENTS = 100_000
EPOCHS = 4
ROUNDS = 3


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


def pack_documents(documents: list[np.ndarray]) -> dict[str, Any]:
    """The arrays of the preset hugging_face, in a few calls of NumPy."""
    lengths = [len(document) for document in documents]
    offsets = np.cumsum([0, *lengths], dtype="int32")
    tokens = np.concatenate(documents, dtype="int64")
    labels = np.empty_like(tokens)
    labels[:-1] = tokens[1:]
    labels[offsets[1:] - 1] = -100
    positions = np.concatenate([POSITIONS[:length] for length in lengths])
    arrays = {"input_ids": tokens[None], "position_ids": positions[None], "shift_labels": labels[None], "cu": offsets}
    return {"max_length": max(lengths)} | {name: torch.from_numpy(array) for name, array in arrays.items()}


def rate(make: Callable[[], Iterable[dict[str, Any]]]) -> float:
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

    def in_python(as_tensor: Callable[[np.ndarray], torch.Tensor] | None, workers: int) -> float:
        collate = dp.collate_tokens(preset="hugging_face")
        make = partial(dp.feed, comm, dp.mesh(comm), plan_of, source, collate, as_tensor=as_tensor)
        return rate(lambda: (batch.data for batch in make(epochs=EPOCHS, workers=workers)))

    # The DataLoader is given the packs, and is not charged for planning them. Its workers are slow, so get a tenth.
    packs = [list(batch) for step in plan_of(0) for batch in step][: 20_000_000 // max_tokens]
    documents = MappedDocuments(folder, starts)

    def in_data_loader(workers: int) -> float:
        make = partial(torch.utils.data.DataLoader, documents, collate_fn=pack_documents)
        return rate(partial(make, batch_sampler=packs[: len(packs) // 10] if workers else packs, num_workers=workers))

    ways: dict[str, Callable[[int], float]] = {
        "C++": in_cpp,
        "Python, NumPy": partial(in_python, None),
        "Python, torch.from_numpy": partial(in_python, torch.from_numpy),
        "Python, torch.from_dlpack": partial(in_python, torch.from_dlpack),
        "DataLoader": in_data_loader,
    }
    rounds = [{(way, n): run(n) for n in range(3) for way, run in ways.items()} for _ in range(ROUNDS)]
    rates = {way: [statistics.median(one[way, n] for one in rounds) for n in range(3)] for way in ways}
    print(f"batches of {max_tokens} tokens: M tokens/s with 0, 1 and 2 workers; best over C++, over DataLoader")
    for way, each in rates.items():
        ratios = max(each) / max(rates["C++"]), max(each) / max(rates["DataLoader"])
        print(f"{way:26}", *(f"{one / 1e6:7.0f}" for one in each), *(f"{ratio:6.2f}" for ratio in ratios))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        corpus = write_corpus(Path(temporary))
        for size in sys.argv[2:] or ["8192"]:
            compare(sys.argv[1], Path(temporary), corpus, int(size))
