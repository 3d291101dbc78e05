"""Writes the tables that test_table reads, with pyarrow and datasets. Usage: write_files.py FOLDER [SAMPLES]"""

import os
import shutil
import sys
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

root = Path(sys.argv[1])
shutil.rmtree(root, ignore_errors=True)
datasets.disable_progress_bars()


def place(name):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    return str(root / name)


def parquet(name, table, **options):
    pq.write_table(table, place(name), **options)


def ipc(name, table, new=pa.ipc.new_stream, rows=None, **options):
    with new(place(name), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)


def in_all_formats(folder, table):
    parquet(f"{folder}/a.parquet", table)
    ipc(f"{folder}/b.arrow", table)
    ipc(f"{folder}/c.arrow", table, pa.ipc.new_file)


def tokens(row, longest=23):
    """tables.hpp has the same rule."""
    return [(row * 31 + k * 7) % 100 for k in range(row * 5 % longest)]


def write_types():
    rows = range(300)
    lists = [tokens(row) for row in rows]
    texts = [f"text {row}" * (row % 4) for row in rows]
    integers = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
    columns = {name: pa.array(lists, pa.list_(pa.type_for_alias(name))) for name in integers}
    messages = [[{"role": "user", "content": f"m{token}"} for token in own] for own in lists]
    columns |= {
        "large": pa.array(lists, pa.large_list(pa.int32())),
        "view": pa.array(lists, pa.list_view(pa.int32())),
        "large_view": pa.array(lists, pa.large_list_view(pa.int32())),
        "required": pa.array(lists, pa.list_(pa.field("item", pa.int32(), nullable=False))),
        "a.b": pa.array(lists),
        "outer": pa.array([{"other": 1, "inner": {"ids": own}} for own in lists]),
        "fixed": pa.array([[row, row + 1, row + 2] for row in rows], pa.list_(pa.int32(), 3)),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([[row, row + 1, row + 2] for row in rows])),
        "mask": pa.array([[token % 2 == 1 for token in own] for own in lists], pa.list_(pa.bool_())),
        "half": pa.array([[np.float16(token / 2) for token in own] for own in lists], pa.list_(pa.float16())),
        "float": pa.array([[token / 2 for token in own] for own in lists], pa.list_(pa.float32())),
        "double": pa.array([[token / 2 for token in own] for own in lists], pa.list_(pa.float64())),
        "row": pa.array(rows, pa.int16()),
        "score": pa.array([-row / 4 for row in rows]),
        "odd": pa.array([row % 2 == 1 for row in rows]),
        "coded_number": pa.array([row % 3 * 1000 for row in rows]).dictionary_encode(),
        "text": pa.array(texts),
        "large_text": pa.array(texts, pa.large_string()),
        "text_view": pa.array(texts, pa.string_view()),
        "coded_text": pa.array(texts).dictionary_encode(),
        "binary": pa.array([text.encode() for text in texts]),
        "digest": pa.array([f"{row:04}".encode() for row in rows], pa.binary(4)),
        "image": pa.array([{"bytes": text.encode(), "path": None} for text in texts]),
        "messages": pa.array(messages),
        "nested": pa.array([[own] for own in lists]),
        "when": pa.array(rows, pa.timestamp("ms")),
    }
    table = pa.table(columns)
    # Parquet's writer takes no list views.
    plain = pa.table(columns | {"view": columns["large"], "large_view": columns["large"]})
    small_pages = {"data_page_size": 64, "write_batch_size": 16}
    parquet("types/groups.parquet", plain, row_group_size=70)
    parquet("types/pages.parquet", plain, compression="zstd", write_page_checksum=True, **small_pages)
    parquet("types/pages_2.parquet", plain, data_page_version="2.0", use_dictionary=False, **small_pages)
    parquet("types/fallback.bin", plain, compression="none", dictionary_pagesize_limit=100, **small_pages)
    ipc("types/stream.parquet", table, rows=70)
    ipc("types/stream_zstd.arrow", table, rows=70, compression="zstd")
    ipc("types/file", table, pa.ipc.new_file, 70)
    ipc("types/file_lz4.feather", table, pa.ipc.new_file, 70, compression="lz4")


def write_changing_dictionaries():
    for name, deltas in [("replaced", False), ("grown", True)]:
        schema = pa.schema({"word": pa.dictionary(pa.int32(), pa.string())})
        options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=deltas)
        with pa.ipc.new_stream(place(f"dictionaries/{name}.arrow"), schema, options=options) as writer:
            for batch in range(20):
                words = [f"w{k}" for k in range(0 if deltas else batch, batch + 1)]
                codes = pa.array([len(words) - 1] * 2, pa.int32())
                writer.write_batch(pa.record_batch([pa.DictionaryArray.from_arrays(codes, words)], schema))


def write_shards():
    ids = pa.list_(pa.int32())
    in_all_formats("nulls", pa.table({"ids": pa.array([[1], None, [2, None], [], [3]], ids), "n": [1, 2, 3, 4, None]}))
    in_all_formats("nulls_in_structs", pa.table({"s": [{"x": "a"}, None, {"x": None}, {"x": "b"}]}))
    required = pa.schema([pa.field("n", pa.int8(), False), pa.field("ids", pa.large_list(pa.uint16()), False)])
    parquet("shards/0.parquet", pa.table({"ids": pa.array([[1, 2]], ids), "n": [0]}))
    parquet("shards/1.parquet", pa.table({"n": [1], "ids": [[65535]]}, required))
    ipc("shards/2.arrow", pa.table({"extra": ["x"], "ids": [[2**40, -100]], "n": [2]}))
    parquet("shards/3.parquet", pa.table({"ids": [[]], "n": [3]}))
    parquet("shards/4.parquet", pa.table({"ids": [None], "n": [4]}))
    parquet("clash/0.parquet", pa.table({"ids": [[1]]}))
    parquet("clash/1.parquet", pa.table({"ids": ["1"]}))
    empty = pa.table({"ids": pa.array([], ids)})
    in_all_formats("empty", empty)
    pq.ParquetWriter(place("empty/no_groups.parquet"), empty.schema).close()
    with pa.ipc.new_stream(place("empty/empty_batch.arrow"), empty.schema) as writer:
        writer.write_batch(pa.record_batch([pa.array([], ids)], empty.schema))
    in_all_formats("small", pa.table({"ids": [tokens(row) for row in range(9)], "text": list("abcabcabc")}))
    checked = {"write_page_checksum": True, "compression": "none", "write_statistics": False}
    parquet("checked.parquet", pa.table({"text": ["first", "second"]}), row_group_size=1, **checked)


def write_chats():
    labels = [[-100, -100, 3, 4, -100, -100, 7, 8], [-100, -100], [], [5, 6, 7]]
    columns = {
        "input_ids": [[1, 2, 3, 4, 5, 6, 7, 8], [1, 2], [], [5, 6, 7]],
        "labels": labels,
        "mask": [[label != -100 for label in row] for row in labels],
        "shifted": [row[1:] for row in labels],
        "class": [0, 1, 2, 3],
    }
    in_all_formats("chats", pa.table(columns))


def write_large():
    rows = range(8000)
    random = np.random.default_rng(1)
    table = pa.table(
        {
            "ids": pa.array([tokens(row, 201) for row in rows], pa.list_(pa.int32())),
            "row": rows,
            "noise": [random.bytes(500) for _ in rows],
        }
    )
    pages = {"data_page_size": 2048, "write_batch_size": 16, "dictionary_pagesize_limit": 1000, "compression": "none"}
    parquet("large/groups.parquet", table, row_group_size=50)
    parquet("large/one_group.parquet", table, **pages)
    ipc("large/stream.arrow", table, rows=100)
    ipc("large/file.arrow", table, pa.ipc.new_file, 100)
    zeros = pa.table({"ids": pa.ListArray.from_arrays([0, 1 << 22], np.zeros(1 << 22, np.int32))})
    parquet("packed/zeros.parquet", zeros)
    ipc("packed/zeros.arrow", zeros, compression="zstd")
    parquet("packed/text.parquet", pa.table({"text": ["a" * (1 << 24)]}), compression="zstd")
    parquet("packed/prompts.parquet", pa.table({"text": pa.DictionaryArray.from_arrays([0] * 500, ["p" * 50_000])}))


def write_hugging_face():
    def numbered(first, size):
        rows = list(range(first, first + size))
        return datasets.Dataset.from_dict({"input_ids": [tokens(row) for row in rows], "row": rows})

    train, test = numbered(0, 2500), numbered(5000, 10)
    datasets.DatasetDict({"train": train, "held_out": test}).save_to_disk(place("saved_splits"))
    train.select(range(100, 200)).save_to_disk(place("saved"), num_shards=3)
    train.save_to_disk(place("saved"), num_shards=2)
    datasets.load_from_disk(place("saved")).map(lambda row: {"row": -1})
    assert list(root.glob("saved/cache-*.arrow")) and list(root.glob("saved/*-of-00003.arrow"))
    train.to_parquet(place("hub/data/train_sft-00000-of-00001.parquet"))
    test.to_parquet(place("hub/data/test_sft-00000-of-00001.parquet"))
    Path(place("hub/README.md")).write_text("# A data set\n")


def write_expected(samples):
    """A line for each readable column of each sample: the file, the column, and its rows as pyarrow has them."""

    def plain(value):
        items = value if isinstance(value, list) else [value]
        if None in items:
            return "bad"
        return "".join(f"{item if isinstance(item, str) else int(item)}," for item in items)

    def kind_of(of):
        inner = of.value_type if pa.types.is_list(of) or pa.types.is_fixed_size_list(of) else of
        is_integer = pa.types.is_integer(inner) or pa.types.is_boolean(inner) or pa.types.is_null(inner)
        kind = "number" if is_integer else "text" if pa.types.is_string(inner) else None
        return kind and kind + ("" if inner is of else "s")

    readers = {
        ".parquet": pq.read_table,
        ".stream": lambda path: pa.ipc.open_stream(path).read_all(),
        ".arrow_file": lambda path: pa.ipc.open_file(path).read_all(),
    }
    with open(place("samples.txt"), "w", encoding="utf-8") as out:
        for path in sorted(samples.glob("apache_*")):
            table = readers[path.suffix](path) if path.suffix in readers else pa.table({})
            for field in table.schema:
                if kind := kind_of(field.type):
                    rows = "".join(plain(value) + ";" for value in table[field.name].to_pylist())
                    print(path.name, field.name, kind, rows.encode().hex() + ".", file=out)


write_types()
write_changing_dictionaries()
write_shards()
write_chats()
write_large()
write_hugging_face()
if len(sys.argv) > 2:
    write_expected(Path(sys.argv[2]))
