"""Small named values that a store keeps beside its logs, such as the shapes of results that were seen."""

import contextlib
import hashlib
import os
from pathlib import Path
from typing import Protocol

from ptc.errors import LogError
from ptc.log import files


class Records(Protocol):
    """Bytes by group and key, both of which may be any text without a line break.

    The methods wait for the store, so call them with `in_thread`. Failures are `LogError`s.
    """

    def put(self, group: str, key: str, data: bytes) -> None:
        """Replace the record in one step. It must then survive the death of this process."""

    def get(self, group: str, key: str) -> bytes | None: ...

    def all(self, group: str) -> dict[str, bytes]: ...

    def delete(self, group: str, key: str) -> None:
        """It is no error if there is none."""


class MemoryRecords:
    """For a store that has no `records` of its own. They last as long as the runtime."""

    def __init__(self) -> None:
        self._groups: dict[str, dict[str, bytes]] = {}

    def put(self, group: str, key: str, data: bytes) -> None:
        self._groups.setdefault(group, {})[key] = data

    def get(self, group: str, key: str) -> bytes | None:
        return self._groups.get(group, {}).get(key)

    def all(self, group: str) -> dict[str, bytes]:
        return dict(self._groups.get(group, {}))

    def delete(self, group: str, key: str) -> None:
        self._groups.get(group, {}).pop(key, None)


class DirectoryRecords:
    """A folder for each group and a file for each key, named by their hashes. A file's first line is its key."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def put(self, group: str, key: str, data: bytes) -> None:
        path = self._path(group, key)
        draft = f"{path}.{os.urandom(8).hex()}"
        try:
            if not path.parent.is_dir():
                for folder in (self._directory.parent, self._directory, path.parent):
                    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            files.write_new(draft, key.encode() + b"\n" + data)
            os.replace(draft, path)
        except OSError as error:
            raise self._unusable(error) from None

    def get(self, group: str, key: str) -> bytes | None:
        return self._read(self._path(group, key)).get(key)

    def all(self, group: str) -> dict[str, bytes]:
        paths = (path for path in (self._directory / _hashed(group)).glob("*") if not path.suffix)
        return {key: data for path in paths for key, data in self._read(path).items()}

    def delete(self, group: str, key: str) -> None:
        try:
            self._path(group, key).unlink(missing_ok=True)
        except OSError as error:
            raise self._unusable(error) from None

    def _path(self, group: str, key: str) -> Path:
        return self._directory / _hashed(group) / _hashed(key)

    def _read(self, path: Path) -> dict[str, bytes]:
        try:
            with contextlib.suppress(FileNotFoundError):
                # A power cut can leave a file empty.
                key, whole, data = path.read_bytes().partition(b"\n")
                return {key.decode(errors="replace"): data} if whole else {}
        except OSError as error:
            raise self._unusable(error) from None
        return {}

    def _unusable(self, error: OSError) -> LogError:
        return LogError(f"cannot keep records in {self._directory}: {error.strerror}")


def _hashed(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:32]
