"""Documents, files and feeds that the tests of feeds share."""

import dataparallel as dp
import numpy as np

ALONE = dp.single_communicator()
END = 1
# Each token but the last says which document it is of, and where in it.
DOCUMENTS = [[*range(100 * k + 2, 100 * k + 4 + 7 * k % 30), END] for k in range(40)]


def write_tokens(folder):
    """Two files, of two widths."""
    np.save(folder / "a.npy", np.concatenate(DOCUMENTS[:25]).astype("uint16"))
    np.save(folder / "b.npy", np.concatenate(DOCUMENTS[25:]).astype("int32"))
    return folder


def token_files(storage):
    return dp.token_records(storage, dp.list_files(storage, suffix=".npy"), end_of_document=END)


def packs_of(source, order=None):
    order = dp.indices(len(source)) if order is None else order
    return lambda epoch: (
        order
        | dp.shuffle(seed=3, epoch=epoch)
        | dp.pack(source.lengths, max_tokens=64, batches_per_step=2)
        | dp.train_on(source.trained_spans)
    )


def feed_of(source, *collate, plan_of=None, **options):
    return dp.feed(ALONE, dp.mesh(ALONE), plan_of or packs_of(source), source, *collate, **options)


def sequences_in(batches, name="tokens"):
    """Of packed batches without a preset."""
    return [
        part.tolist()
        for batch in batches
        if not batch.is_filler
        for part in np.split(batch.data[name][0], batch.data["offsets"][1:-1])
    ]


def trained_tokens(source):
    return sorted(label for labels in sequences_in(feed_of(source), "labels") for label in labels if label != -100)
