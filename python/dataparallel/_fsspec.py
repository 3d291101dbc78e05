"""A storage over a file system of fsspec, which is not imported here."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from ._core import file_info

# What fsspec's file systems call the time of a file's last change.
_TIME_KEYS = ("mtime", "LastModified", "last_modified", "updated", "created")


class fsspec_storage:
    """The files below `root` in a file system of fsspec: `fsspec_storage(*fsspec.url_to_fs(url))`."""

    def __init__(self, filesystem: Any, root: str) -> None:  # noqa: ANN401
        self._filesystem = filesystem
        self._prefix: str = filesystem._strip_protocol(root).rstrip("/") + "/"
        if self._prefix == "/" and not filesystem.root_marker:  # Such as the top of an archive.
            self._prefix = ""

    def list(self, folder: str) -> tuple[file_info, ...]:
        """Every file below a folder, at any depth."""
        found = self._filesystem.find(self._prefix + folder, detail=True)
        return tuple(self._describe(path.removeprefix(self._prefix), info) for path, info in found.items())

    def stat(self, name: str) -> file_info:
        """One file's size and time."""
        return self._describe(name, self._filesystem.info(self._prefix + name))

    def read(self, name: str, offset: int, size: int) -> bytes:
        """`size` bytes of a file, from `offset` on."""
        content: bytes = self._filesystem.cat_file(self._prefix + name, start=offset, end=offset + size)
        return content

    @staticmethod
    def _describe(name: str, info: dict[str, Any]) -> file_info:
        time = next((info[key] for key in _TIME_KEYS if info.get(key) is not None), 0)
        if isinstance(time, str):
            time = datetime.fromisoformat(time.replace("Z", "+00:00"))
        seconds = time.timestamp() if isinstance(time, datetime) else time
        if "mtime" not in info:  # A store may list finer times than it gives for one file.
            seconds = int(seconds)
        return file_info(name, info["size"], int(seconds * 1_000_000_000))
