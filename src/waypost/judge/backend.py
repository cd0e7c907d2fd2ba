"""What the judge needs from a model, however that is reached."""

import threading
from typing import Protocol

from msgspec import Struct

from waypost.util.errors import WaypostError

OUTPUT_TOKENS = 8_192
ALLOW_MORE_TIME = "Try again, or allow more with WAYPOST_JUDGE_TIMEOUT."


class Alternative(Struct):
    token: str
    logprob: float | None = None


class Token(Struct):
    token: str
    top_logprobs: list[Alternative] | None = None


class Answer(Struct):
    text: str
    tokens: list[Token] = []
    """Empty where the backend gives no log-probabilities."""
    cut_short: str = ""
    """Why the model did not get to its end, if it did not."""
    tokens_in: int = 0
    tokens_out: int = 0
    cost: float = 0.0


class Backend(Protocol):
    """Threads share one. A call gives up as soon as it can once ``stop`` is set."""

    name: str
    """For people. It holds no secret."""
    identity: str
    """What decides the answers, for the cache. Empty if the model is not known."""
    repeats: int
    """How many answers make a score, unless the user says otherwise."""

    def ask(self, prompt: str, stop: threading.Event) -> Answer: ...

    def go_on(self, prompt: str, begun: str, stop: threading.Event) -> Answer | None:
        """The next few tokens of an answer that has ``begun`` so. None if it cannot do that."""

    def close(self) -> None: ...


class JudgeFailed(WaypostError):
    """There is no score. Nothing may be put in its place."""


class Transient(JudgeFailed):
    """A failure that another try may get past, after ``wait`` seconds if the backend says so."""

    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__("judge_unavailable", message, "Try again later.")
        self.wait = wait


def refused(message: str, hint: str) -> JudgeFailed:
    return JudgeFailed("judge_refused", message, hint)


def stopped() -> JudgeFailed:
    return JudgeFailed("interrupted", "The judge was stopped.")
