#!/usr/bin/env python3
"""Writes chats about sums as Parquet files, laid out as chat data sets on the Hugging Face Hub are.

Questions are in digits and answers in words, so a model shows which of the two it has learnt.
"""

import argparse
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

FILES = 3
CHATS_IN_A_FILE = 500
ONES = ["", "-one", "-two", "-three", "-four", "-five", "-six", "-seven", "-eight", "-nine"]
TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]


def make_chat(draw: random.Random) -> list[dict[str, str]]:
    messages = []
    for _ in range(draw.randint(1, 6)):
        left, right = draw.randint(10, 49), draw.randint(10, 49)
        tens, ones = divmod(left + right, 10)
        messages.append({"role": "user", "content": f"{left}+{right}=?"})
        messages.append({"role": "assistant", "content": TENS[tens - 2] + ONES[ones]})
    return messages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    draw = random.Random(1)
    chats = [make_chat(draw) for _ in range(FILES * CHATS_IN_A_FILE)]
    for number in range(FILES):
        table = pa.table({"messages": chats[number::FILES]})
        pq.write_table(table, folder / f"train-{number:05}-of-{FILES:05}.parquet", row_group_size=100)
    answers = [turn["content"] for chat in chats for turn in chat if turn["role"] == "assistant"]
    print(f"{len(chats)} chats, {len(answers)} answers, {sum(map(len, answers))} letters in the answers")


if __name__ == "__main__":
    main()
