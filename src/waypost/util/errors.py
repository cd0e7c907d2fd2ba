"""The errors that reach a user, each with a stable code, a cause and a fix; and size limits."""

from typing import Any

Json = dict[str, Any]
NOTHING_RECORDED = "Nothing was recorded"

GOAL_BYTES = 4_000
TEXT_BYTES = 64 * 1024
FILE_BYTES = 100_000_000
NESTING = 100
OUTPUT_BYTES = 10_000_000


class WaypostError(Exception):
    """A refusal, or a check that failed."""

    exit_code = 1

    def __init__(self, code: str, message: str, hint: str = "", details: Json | None = None):
        super().__init__(code, message, hint, details)
        self.code = code
        self.message = message
        self.hint = hint
        self.details = details or {}

    def __str__(self) -> str:
        return f"{self.message} {self.hint}".strip()

    def as_json(self) -> Json:
        error = {"code": self.code, "message": self.message, "hint": self.hint}
        return {**self.details, "error": error}


class UsageError(WaypostError):
    """The request itself is malformed."""

    exit_code = 2


def usage(message: str, hint: str = "") -> UsageError:
    return UsageError("usage", message, hint)


def enforce_limit(what: str, size: int, limit: int, hint: str) -> None:
    if size > limit:
        raise WaypostError("too_large", f"{what} is {size:,} bytes; the limit is {limit:,}.", hint)


def check_text(what: str, text: str) -> None:
    """Refuse text that cannot be stored, or handed to a program, as it stands."""
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise WaypostError("bad_text", f"{what} is not valid UTF-8.", "Convert it first.") from None
    enforce_limit(
        what, size, TEXT_BYTES, "One text may hold 64 KiB. Put the rest in a file and name it."
    )
    if "\0" in text:
        raise WaypostError("bad_text", f"{what} holds a NUL character.", "Remove it.")
