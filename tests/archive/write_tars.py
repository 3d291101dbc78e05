"""Writes shards into the current folder with tarfile and webdataset, and beside each what webdataset reads from it."""

import io
import pathlib
import tarfile

import webdataset as wds
from webdataset.tariterators import group_by_keys, tar_file_expander

KEYS = ["a", "v1.0/b", "k" * 130, "größe/猫", "cafe\u0301", "__meta__/c"]

for name, form in (("gnu.tar", tarfile.GNU_FORMAT), ("pax.tar", tarfile.PAX_FORMAT)):
    with tarfile.open(name, "w", format=form, pax_headers={"comment": "for all"}) as tar:
        for number, key in enumerate(KEYS):
            for suffix in (".seg.PNG", ".cls", ""):
                content = f"{number}{suffix}".encode() * (number * 50)
                member = tarfile.TarInfo(key + suffix)
                member.size = len(content)
                member.mtime = 1.5
                tar.addfile(member, io.BytesIO(content))

for name in ("wds.tar", "wds.tar.gz"):
    with wds.TarWriter(name) as shard:
        for number, key in enumerate(KEYS):
            shard.write({"__key__": key, "cls": number, "json": {"n": number}, "txt": "x" * (number * 512)})

for path in sorted(pathlib.Path().glob("*.tar*")):
    with path.open("rb") as stream, open(f"{path}.expected", "wb") as out:
        for sample in group_by_keys(tar_file_expander([{"url": str(path), "stream": stream}])):
            members = [b" %s=%s" % (name.encode(), value) for name, value in sample.items() if name[0] != "_"]
            out.write(sample["__key__"].encode() + b"".join(members) + b"\n")
