"""Where logs are kept. A store moves bytes and grants leases; it knows nothing of events."""

import contextlib
import errno
import fcntl
import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple, Protocol

from ptc.errors import LogError, SessionBusy, SessionNotFound
from ptc.log import files
from ptc.log.records import DirectoryRecords

_ID = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
_SUFFIX = ".jsonl"
_sync_data = getattr(os, "fdatasync", os.fsync)  # macOS has only the latter


class Stored(NamedTuple):
    id: str
    modified: float
    size: int


class LogWriter(Protocol):
    """The lease on one session. It ends with `close`, or with the process. Failures are `OSError`s or `LogError`s.

    A writer whose appends can be lost while this process lives, as in a crash of a database, also has
    `commit(data)`, which is `append` and `sync` in one. A run's result is written with that.
    """

    def append(self, data: bytes) -> None:
        """Add all of `data`, or raise and add none. It must then survive the death of this process."""

    def put_value(self, name: str, data: bytes) -> None:
        """Keep a large value beside the log. A name always stands for the same bytes."""

    def truncate(self, size: int) -> None:
        """Drop a torn last line."""

    def sync(self) -> None:
        """Make all that was written survive a power cut. Called in a thread, while appends go on."""

    def close(self) -> None: ...


class LogStore(Protocol):
    """Failures are `LogError`s. ptc calls these methods, and the writer's, from several threads.

    A store may also have:

    - `records`, a `ptc.log.records.Records`;
    - `check()`, which raises if the store cannot be used, so that this is reported early;
    - `shared = True`, if other hosts use it, which makes `PTC_KEY` necessary;
    - `secrets`, its own credentials by name, to be marked;
    - `key()`, the key of the marks in its logs of version 1.
    """

    def sessions(self) -> list[Stored]:
        """Oldest first, by their last change."""

    def open(self, id: str) -> LogWriter:
        """Take the lease on a session, creating it if need be. Refused while another writer holds it."""

    def read(self, id: str) -> bytes:
        """The whole log. If this also takes a `start`, followers ask only for the bytes from there on."""

    def read_value(self, id: str, name: str) -> bytes: ...

    def delete(self, id: str) -> None:
        """Remove a session with its values. Refused while a writer holds it."""


def checked_id(id: str) -> str:
    if not _ID.fullmatch(id):
        raise LogError(f"{id!r} is not a session id: use up to 128 letters, digits, '_', '.' and '-'")
    return id


def no_session(id: str) -> LogError:
    return SessionNotFound(f"there is no session {id}; `ptc log` lists them")


def no_value(id: str, name: str) -> LogError:
    return LogError(f"session {id} is damaged: its value {name} is missing")


def unwritable(error: OSError) -> LogError:
    return LogError(f"the log cannot be written: {error.strerror or error}")


class DirectoryStore:
    """`ID.jsonl` for each session, and `ID.values/` for its large values, readable by their owner alone."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = Path(directory).absolute()
        self.records = DirectoryRecords(self.directory / "records")
        self._prefix = f"{self.directory}{os.sep}"

    def _base(self, id: str) -> str:
        return self._prefix + checked_id(id)

    def key(self) -> bytes:
        """Only a directory with logs of version 1 has one."""
        return _read(f"{self._prefix}key") or b""

    def check(self) -> None:
        try:
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not os.access(self.directory, os.W_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        except OSError as error:
            raise self._unusable(error) from None

    def _unusable(self, error: OSError) -> LogError:
        return LogError(
            f"cannot keep logs in {self.directory}: {error.strerror}; set PTC_HOME to another place"
        )

    def sessions(self) -> list[Stored]:
        found = []
        try:
            os.stat(self._prefix)
        except FileNotFoundError:
            return []
        except OSError as error:
            raise self._unusable(error) from None
        for path in self.directory.glob(f"*{_SUFFIX}"):
            with contextlib.suppress(FileNotFoundError):
                status = path.stat()
                found.append(Stored(path.name.removesuffix(_SUFFIX), status.st_mtime, status.st_size))
        return sorted(found, key=lambda stored: (stored.modified, stored.id))

    def open(self, id: str) -> "FileWriter":
        base = self._base(id)
        try:
            descriptor = os.open(base + _SUFFIX, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        except OSError as error:
            if os.path.isdir(self._prefix):
                raise self._unusable(error) from None
            self.check()
            return self.open(id)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            status = os.fstat(descriptor)
            if not status.st_nlink:
                raise BlockingIOError
        except OSError:
            os.close(descriptor)
            raise SessionBusy(id) from None
        return FileWriter(descriptor, status.st_size, self._prefix, base)

    def read(self, id: str, start: int = 0) -> bytes:
        if (data := _read(self._base(id) + _SUFFIX, start)) is None:
            raise no_session(id)
        return data

    def read_value(self, id: str, name: str) -> bytes:
        if (data := _read(f"{self._base(id)}.values/{name}")) is None:
            raise no_value(id, name)
        return data

    def delete(self, id: str) -> None:
        base = self._base(id)
        if not os.path.exists(base + _SUFFIX):
            raise no_session(id)
        with contextlib.closing(self.open(id)):
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(f"{base}.values")
            os.unlink(base + _SUFFIX)


class FileWriter:
    def __init__(self, descriptor: int, size: int, directory: str, base: str) -> None:
        self._descriptor, self.size, self._values = descriptor, size, f"{base}.values"
        self._unsynced = [directory]

    def append(self, data: bytes) -> None:
        try:
            written = os.write(self._descriptor, data)
            while written < len(data):
                written += os.write(self._descriptor, memoryview(data)[written:])
        except OSError:
            self.truncate(self.size)
            raise
        self.size += written

    def put_value(self, name: str, data: bytes) -> None:
        path = f"{self._values}/{name}"
        if not os.path.exists(path):
            os.makedirs(self._values, mode=0o700, exist_ok=True)
            files.write_new(f"{path}.part", data)
            os.rename(f"{path}.part", path)
            self._unsynced += [path, self._values, os.path.dirname(self._values)]

    def truncate(self, size: int) -> None:
        os.ftruncate(self._descriptor, size)
        self.size = size

    def sync(self) -> None:
        if paths := self._unsynced[:]:
            for path in set(paths):
                files.sync(path)
            del self._unsynced[: len(paths)]
        _sync_data(self._descriptor)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        os.close(descriptor)


def _read(path: str, start: int = 0) -> bytes | None:
    try:
        with open(path, "rb", buffering=0) as file:
            if start:
                file.seek(start)
            return file.read()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise LogError(f"cannot read {path}: {error.strerror}") from None
