"""pyarrow tables and Hugging Face data sets as sources."""

import gc

import dataparallel as dp
import datasets
import numpy as np
import pyarrow as pa
import pytest
from token_data import DOCUMENTS, feed_of, sequences_in, trained_tokens

MASKS = [[token % 3 == 0 for token in tokens] for tokens in DOCUMENTS]
LABELS = [[token if token % 3 == 0 else -100 for token in tokens] for tokens in DOCUMENTS]


def records_of(source):
    return [source[k].tolist() for k in range(len(source))]


def multiples_of_three(documents):
    return sorted(token for tokens in documents for token in tokens[1:] if token % 3 == 0)


@pytest.mark.parametrize("kind", [pa.list_(pa.int32()), pa.list_(pa.uint16()), pa.large_list(pa.int64())], ids=str)
def test_chunks_and_offsets(kind):
    tokens = pa.array([[7]] + DOCUMENTS, kind)
    chunks = pa.chunked_array([tokens[1:4], tokens[:0], tokens[4:30], tokens[30:]])
    table = pa.table({"mask": pa.chunked_array([MASKS[:11], MASKS[11:]]), "input_ids": chunks}).slice(2, 35)
    source = dp.table_tokens(table, loss_mask="mask")
    del table, chunks, tokens
    gc.collect()
    assert records_of(source) == DOCUMENTS[2:37]
    assert sorted(sequences_in(feed_of(source))) == DOCUMENTS[2:37]
    assert trained_tokens(source) == multiples_of_three(DOCUMENTS[2:37])
    rows = dp.indices(35) | dp.concatenate(source.lengths, length=9, overlap=0)
    assert sum(records_of(dp.row_records(rows, source)), []) == sum(DOCUMENTS[2:37], [])


def test_fixed_sizes_sliced_items_and_sliced_structs():
    items = pa.array(range(20), pa.int32())[2:]
    assert records_of(dp.table_tokens(pa.table({"t": pa.FixedSizeListArray.from_arrays(items, 6)[1:]}), "t")) == [
        list(range(8, 14)),
        list(range(14, 20)),
    ]
    structs = pa.StructArray.from_arrays([pa.ListArray.from_arrays([0, 1, 3, 4], items)], ["t"])
    assert records_of(dp.table_tokens(pa.chunked_array([structs[1:]]), "t")) == [[3, 4], [5]]


def test_a_table_is_read_in_place_and_released():
    values = np.arange(6, dtype="int32")
    source = dp.table_tokens(pa.table({"input_ids": pa.ListArray.from_arrays([0, 6], values)}))
    values[0] = 9
    assert source[0][0] == 9
    del source
    before = pa.total_allocated_bytes()
    source = dp.table_tokens(pa.table({"input_ids": DOCUMENTS}))
    assert pa.total_allocated_bytes() > before
    del source
    assert pa.total_allocated_bytes() == before


def test_nulls_and_tokens_that_do_not_fit_are_bad_records():
    source = dp.table_tokens(pa.table({"input_ids": [[0], [1, 2], None, [3, None], [4, 2**31], [5, 6]]}).slice(1))
    assert list(source.lengths) == [2, 0, 2, 2, 2]
    for row, message in (1, "is null"), (2, "holds a null"), (3, "outside"):
        with pytest.raises(dp.data_error, match=f"row {row} of the column 'input_ids' .*{message}"):
            source[row]
    (batch,) = feed_of(source, plan_of=lambda epoch: dp.indices(5) | dp.batch(size=5), max_bad_records=3)
    assert batch.data["tokens"].tolist() == [[1, 2], [5, 6]] and batch.step.bad_records == 3


def test_data_sets_that_were_shuffled_filtered_or_selected(tmp_path):
    datasets.Dataset.from_dict({"input_ids": DOCUMENTS, "labels": LABELS}).save_to_disk(tmp_path, num_shards=3)
    whole = datasets.load_from_disk(tmp_path)
    shuffled = whole.shuffle(seed=1)
    for data in (
        whole,
        shuffled,
        shuffled.filter(lambda row: len(row["input_ids"]) > 12),
        whole.select(range(5, 30)),
        whole.select([9, 9, 2]),
        shuffled.select(range(3, 9)),
        datasets.concatenate_datasets([shuffled, whole.select([1])]),
        shuffled.rename_column("labels", "other").rename_column("other", "labels"),
    ):
        wanted = list(data["input_ids"])
        source = dp.table_tokens(data.with_format("numpy"), labels="labels")
        assert records_of(source) == wanted
        assert trained_tokens(source) == multiples_of_three(wanted)
    assert len(dp.table_tokens(whole.filter(lambda row: False))) == 0
    with pytest.raises(dp.config_error, match="transform"):
        dp.table_tokens(whole.with_transform(lambda rows: rows))
    for wrong in datasets.DatasetDict({"train": whole}), whole.to_iterable_dataset(), DOCUMENTS:
        with pytest.raises(TypeError, match="one split"):
            dp.table_tokens(wrong)


def test_wrong_columns():
    table = pa.table({"text": ["a"], "reals": [[0.5]], "ids": [[1, 2]], "short": [[1]]})
    for column, message in ("text", "make_token_store"), ("reals", "lists of integers"), ("id", "it has 'text', "):
        with pytest.raises(dp.config_error, match=message):
            dp.table_tokens(table, column)
    with pytest.raises(dp.config_error, match="single column"):
        dp.table_tokens(table["ids"])
    with pytest.raises(dp.data_error, match="1 values for 2 tokens"):
        list(feed_of(dp.table_tokens(table, "ids", labels="short")))

    def batches():
        yield from table.to_batches()
        raise OSError("cut off")

    with pytest.raises(dp.data_error, match="cut off"):
        dp.table_tokens(pa.RecordBatchReader.from_batches(table.schema, batches()), "ids")
