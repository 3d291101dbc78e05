"""Usage: write_npy.py FOLDER. Has NumPy write the files that numpy.cpp reads."""

import os
import sys

import numpy as np

os.chdir(sys.argv[1])

for name in "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64".split():
    for version in (1, 2, 3):
        with open(f"{name}-{version}.npy", "wb") as out:
            np.lib.format.write_array(out, np.array([[0, 1, 1], [1, 0, 100]], name), (version, 0))

halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
np.save("halves.npy", halves)
np.save("halves_as_floats.npy", halves.astype(np.float32))

np.save("no_rows.npy", np.zeros((0, 4), np.int32))
np.save("lengths.npy", np.array([3, 0, 70000]))
np.save("column_order.npy", np.arange(6).reshape(2, 3).T)
np.save("big_endian.npy", np.arange(6, dtype=">i4"))
np.save("objects.npy", np.array([[1], [2, 3]], dtype=object))
np.save("structured.npy", np.zeros(2, [("größe", "i4"), ("b", "f4")]))
np.save("text.npy", np.array(["a", "b"]))
np.save("complex.npy", np.zeros(2, np.complex64))

# A sparse file.
huge = np.lib.format.open_memmap("huge.npy", "w+", np.uint8, ((1 << 31) + 5,))
huge[-1] = 42
huge.flush()

# OLMo writes a bare memmap and calls it .npy.
bare = np.memmap("bare.npy", np.uint32, "w+", shape=(4,))
bare[:] = [5, 100257, 6, 7]
bare.flush()
