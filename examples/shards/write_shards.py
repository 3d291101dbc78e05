#!/usr/bin/env python3
"""Writes Fashion-MNIST as WebDataset shards. A sample is KEY.pgm, the image, and KEY.cls, its class."""

import argparse
import gzip
from pathlib import Path

import webdataset

SIDE = 28


def write(source: Path, prefix: str, folder: Path, limit: int) -> None:
    pixels = gzip.decompress((source / f"{prefix}-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((source / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())[8:]
    header = f"P5\n{SIDE} {SIDE}\n255\n".encode()
    folder.mkdir(parents=True, exist_ok=True)
    with webdataset.ShardWriter(str(folder / "%04d.tar"), maxcount=1000, verbose=0) as shards:
        for number, label in enumerate(labels[:limit]):
            image = pixels[number * SIDE * SIDE : (number + 1) * SIDE * SIDE]
            shards.write({"__key__": f"{number:06}", "pgm": header + image, "cls": label})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets train/ and test/")
    parser.add_argument("--source", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--limit", type=int, default=60000, help="the most images in each of the two")
    given = parser.parse_args()
    write(given.source, "train", given.folder / "train", given.limit)
    write(given.source, "t10k", given.folder / "test", given.limit)


if __name__ == "__main__":
    main()
