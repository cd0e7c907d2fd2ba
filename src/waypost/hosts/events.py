"""What reading the hosts' event streams has in common.

An outcome is read from the fields of a host's own events. What the model read or wrote is nested
inside those events, so it cannot pose as one. A host may quote such text on stderr, which arrives
in the same stream, so only the last ending counts, and only where the exit code agrees.
"""

import re
from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from waypost.hosts.agent import Outcome, by_exit, last_line
from waypost.util.shell import Result

E = TypeVar("E")

REASON_BYTES = 300
# Providers answer these with the status of a bad request or a rate limit, but no retry helps.
_NO_CREDIT = r"(?i)credit balance is too low|credits are depleted"
_SPENDING_CAP = r"(?i)\bspend(?:ing)? cap\b|reached your specified (?:\w+ )?API usage limits"


def read(output: str, shape: type[E]) -> list[E]:
    events = []
    # Not splitlines(): it also splits at characters that JSON leaves unescaped inside a string.
    for text in output.split("\n"):
        with suppress(msgspec.DecodeError, RecursionError):  # stderr, or a line that was cut
            events.append(msgspec.json.decode(text, type=shape))
    return events


def gave_up(result: Result) -> bool:
    """Whether the host itself ended the run with a failure."""
    return result.exit_code > 0 and not result.timed_out


def before_any_event(result: Result) -> Outcome:
    """A host that fails before its first event gives the reason on stderr."""
    outcome = replace(by_exit(result, ""), silent=not result.passed)
    if outcome.kind != "crashed":
        return outcome
    return replace(outcome, detail=f"{outcome.detail} {last_line(result.output)}".strip())


def unanswered(outcome: Outcome, is_whole: bool) -> Outcome:
    """For a stream with nothing from the model. It is whole if it has the host's start and end."""
    if outcome.kind == "finished":
        return outcome
    return replace(outcome, silent=True, idle=is_whole)


def unavailable(detail: str) -> Outcome:
    return Outcome("unavailable", detail, "Try again later.")


def all_denied(host: str, fix: str) -> Outcome:
    return Outcome("unusable", f"{host} denied every tool call.", fix)


def no_credit(detail: str, host: str) -> Outcome:
    return Outcome("unusable", detail, f"Add credit to the account that {host} uses.")


def spending_cap(detail: str, host: str) -> Outcome:
    return Outcome("unusable", detail, f"Raise the spending cap of the account that {host} uses.")


def by_status(status: int | None, detail: str, host: str, log_in: str) -> Outcome:
    """What the HTTP status of a failed request to the model means for the next run."""
    if status in (400, 403, 429, 499) and re.search(_SPENDING_CAP, detail):
        return spending_cap(detail, host)
    if status == 402 or (status in (400, 403, 429) and re.search(_NO_CREDIT, detail)):
        return no_credit(detail, host)
    if status in (401, 403):
        return Outcome("unusable", detail, log_in)
    if status == 404:
        return Outcome("unusable", detail, f"Check --model, and the address that {host} calls.")
    if status and (status in (408, 429, 499) or status >= 500):
        return unavailable(detail)
    return Outcome("crashed", detail)
