"""A command's output: hashed, masked and written to a log of bounded size as it arrives."""

import hashlib
import os
import threading
from contextlib import suppress

from waypost.base.limits import OUTPUT_BYTES
from waypost.base.masking import mask, secrets_in

_LONGEST_LINE = 1_000_000
_LONGEST_SECRET = 4096
_KEPT_END = 1_000_000
_KEPT_START = OUTPUT_BYTES - _KEPT_END - 100


class Capture:
    """Past the limit, the log keeps the start and the end."""

    def __init__(self, log: str, tail_bytes: int, keep: str = "") -> None:
        self._log = log
        self._tail_bytes = tail_bytes
        self._mark = keep.encode()
        self._marked: list[tuple[int, bytes]] = []
        self._secrets = secrets_in(os.environ)
        self._hash = hashlib.sha256()
        self._unfinished = b""
        self._end = bytearray()
        self._total = 0
        self._lock = threading.Lock()

    def feed(self, chunk: bytes) -> None:
        with self._lock:
            self._hash.update(chunk)
            data = self._unfinished + chunk
            cut = self._forced_cut(data) if len(data) > _LONGEST_LINE else _safe_cut(data)
            self._unfinished = data[cut:]
            self._keep(data[:cut])

    def finish(self) -> tuple[str, str]:
        """The end of the output, and the hash of all of it."""
        with self._lock:
            self._keep(self._unfinished)
            self._unfinished = b""
            unwritten = self._total - _KEPT_START
            if unwritten > _KEPT_END:
                self._append(f"\n[{unwritten - _KEPT_END:,} bytes left out]\n".encode())
            if unwritten > 0:
                self._append(bytes(self._end[-min(unwritten, _KEPT_END) :]))
            tail = self._end[-self._tail_bytes :]
            earlier = [row for offset, row in self._marked if offset < self._total - len(tail)]
            end = b"\n".join([*earlier, tail]).decode(errors="replace").replace("\0", "")
            return end, f"sha256:{self._hash.hexdigest()}"

    def _forced_cut(self, data: bytes) -> int:
        """Where to split an overlong line: the first place tried at which that changes nothing."""
        last = len(data) - _LONGEST_SECRET
        for cut in range(last, last - 4 * _LONGEST_SECRET, -509):
            left, right = data[cut - _LONGEST_SECRET : cut], data[cut : cut + _LONGEST_SECRET]
            if self._masked(left) + self._masked(right) == self._masked(left + right):
                return cut
        return len(data)

    def _masked(self, raw: bytes) -> bytes:
        return mask(raw.decode(errors="replace"), self._secrets).encode()

    def _keep(self, raw: bytes) -> None:
        data = self._masked(raw)
        self._append(data[: max(0, _KEPT_START - self._total)])
        if self._mark and self._mark in data:
            self._remember_marked(data)
        self._total += len(data)
        self._end += data
        del self._end[:-_KEPT_END]

    def _remember_marked(self, data: bytes) -> None:
        offset = self._total
        for row in data.split(b"\n"):
            if self._mark in row:
                self._marked.append((offset, row))
            offset += len(row) + 1

    def _append(self, data: bytes) -> None:
        if data:
            # A log that was deleted, or does not fit, must not fail the command.
            with suppress(OSError), open(self._log, "ab") as file:
                file.write(data)


def _safe_cut(data: bytes) -> int:
    """Where the data can be split without splitting a secret: after a line, outside a key."""
    cut = data.rfind(b"\n") + 1
    key = data.rfind(b"-----BEGIN ", 0, cut)
    return key if key >= 0 and data.find(b"-----END ", key, cut) < 0 else cut
