"""What a run has spent so far. A host prints that only at a clean end, but its own files tell."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

import msgspec

E = TypeVar("E")


class Spent(msgspec.Struct, frozen=True):
    cost: float = 0.0
    """In US dollars."""
    tokens_in: int = 0
    """Cached ones included."""
    tokens_out: int = 0

    @property
    def tokens(self) -> int:
        return self.tokens_in + self.tokens_out

    def at_least(self, other: "Spent") -> "Spent":
        """Of two accounts of the same thing, each of which may have missed a part."""
        return Spent(
            max(self.cost, other.cost),
            max(self.tokens_in, other.tokens_in),
            max(self.tokens_out, other.tokens_out),
        )


def total(parts: Iterable[Spent]) -> Spent:
    cost, tokens_in, tokens_out = 0.0, 0, 0
    for part in parts:
        cost += part.cost
        tokens_in += part.tokens_in
        tokens_out += part.tokens_out
    return Spent(cost, tokens_in, tokens_out)


class Meter:
    """Follows one run. This one, for an agent that tells nothing on the way, stays at zero."""

    def __init__(self, log: str) -> None:
        self._log = log
        """The file that the agent's output goes to."""
        self._session = ""
        self._requests: dict[str, Spent] = {}
        self._offsets: dict[str, int] = {}

    def read(self) -> Spent:
        """It may be asked often, and after the run has ended."""
        return total(self._requests.values())

    def _note(self, request: str, spent: Spent) -> None:
        """Hosts write of one request several times."""
        self._requests[request] = spent.at_least(self._requests.get(request, spent))

    def _news(self, path: str, shape: type[E], *marks: bytes) -> Iterator[E]:
        """From a file of JSON lines, those that are new, whole, and hold one of the marks."""
        with suppress(OSError), open(path, "rb") as file:
            file.seek(self._offsets.get(path, 0))
            for row in file:
                if not row.endswith(b"\n"):
                    return
                self._offsets[path] = self._offsets.get(path, 0) + len(row)
                if any(mark in row for mark in marks):
                    with suppress(msgspec.DecodeError, RecursionError, UnicodeDecodeError):
                        yield msgspec.json.decode(row, type=shape)


def home(variable: str, default: str) -> str:
    return os.environ.get(variable) or os.path.expanduser(default)
