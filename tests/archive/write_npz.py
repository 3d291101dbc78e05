"""Writes .npz files into the current folder with NumPy."""

import zipfile

import numpy as np

for name, save in (("stored", np.savez), ("deflated", np.savez_compressed)):
    for k in range(3):
        x = np.arange((k + 2) * 6, dtype=np.float32).reshape(k + 2, 2, 3)
        save(f"{name}/{k}.npz", x=x, y=np.int64(k), größe=np.zeros((0, 4), dtype=np.uint8))

noise = np.random.default_rng(1).integers(0, 256, 4 << 20, dtype=np.uint8)
np.savez("wide.npz", image=noise, label=np.int32([7]), mask=noise)
np.savez("objects.npz", x=np.array([{}], dtype=object), y=np.int8([1]))
np.savez("columns.npz", x=np.asfortranarray(np.ones((2, 3))))
np.savez("none.npz")
np.savez_compressed("zeros.npz", x=np.zeros(1 << 27, dtype=np.uint8))
with zipfile.ZipFile("model.pt", "w") as model:
    model.writestr("model/data.pkl", b"\x80\x02")
