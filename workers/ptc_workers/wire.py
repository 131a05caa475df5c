"""Frames between two processes: four bytes of length, big-endian, then that much JSON."""

import select
import socket

HEADER_BYTES = 4

_MOST_SKIPS = 64
_WHOLE = int(socket.MSG_WAITALL)


class WireError(Exception):
    """The other process is gone, or sent something that is not a frame."""


class FrameTooLarge(WireError):
    """The other process announced a frame above the limit."""


def frame(payload: bytes) -> bytes:
    return len(payload).to_bytes(HEADER_BYTES) + payload


class FrameReader:
    """Cuts a stream of bytes into payloads. It does no I/O, and trusts nothing."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        """The payloads that `data` completes."""
        buffer, payloads = self._buffer, []
        if not buffer and int.from_bytes(data[:HEADER_BYTES]) == len(data) - HEADER_BYTES <= self.limit:
            return [data[HEADER_BYTES:]]
        buffer += data
        while len(buffer) >= HEADER_BYTES:
            size = int.from_bytes(buffer[:HEADER_BYTES])
            if size > self.limit:
                raise FrameTooLarge(f"a frame of {size:,} bytes is above the limit of {self.limit:,}")
            end = HEADER_BYTES + size
            if len(buffer) < end:
                break
            payloads.append(bytes(buffer[HEADER_BYTES:end]))
            del buffer[:end]
        return payloads


class Spinner:
    """Polls a socket for a fraction of a millisecond, since going to sleep and waking costs more than most turns.

    That pays only while each process has a processor to itself. So after each poll that finds nothing, it skips
    twice as many turns before it polls again.
    """

    def __init__(self, connection: socket.socket, polls: int = 200) -> None:
        self._spins = range(polls)
        poller = select.poll()
        poller.register(connection, select.POLLIN)
        self.poll = poller.poll
        self._skips = self._skips_left = 0

    def spin(self, then_block_ms: int = 0) -> bool:
        """Whether the socket became readable."""
        poll = self.poll
        if self._skips_left:
            self._skips_left -= 1
            return bool(then_block_ms and poll(then_block_ms))
        for _ in self._spins:
            if poll(0):
                self._skips = max(self._skips - 1, 0)
                return True
        self._skips_left, self._skips = self._skips, min(2 * self._skips + 1, _MOST_SKIPS)
        return bool(then_block_ms and poll(then_block_ms))


class Channel:
    """The child's end of the wire. It blocks, and trusts the host."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        # Long enough for the host to sync a write's start record to a quick disk.
        self._spinner = Spinner(connection, polls=1000)

    def send(self, payload: bytes) -> None:
        self._socket.sendall(frame(payload))

    def wait(self, milliseconds: int) -> bool:
        """Whether there is something to read within this time."""
        return bool(self._spinner.poll(milliseconds))

    def receive(self, *, soon: bool = False) -> bytes:
        """The next payload, which may be expected `soon`. Raises `WireError` once the host has hung up."""
        if soon:
            self._spinner.spin()
        return self._read(int.from_bytes(self._read(HEADER_BYTES)))

    def _read(self, size: int) -> bytes:
        """Nothing is read ahead, since a poll of the socket would miss a frame that waited in a buffer."""
        data = b""
        while len(data) < size:
            if not (more := self._socket.recv(size - len(data), _WHOLE)):
                raise WireError("the host is gone")
            data += more
        return data
