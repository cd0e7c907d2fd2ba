"""What the judge needs from a model, and putting many questions to one, cached and retried."""

import os
import queue
import random
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Annotated, Protocol, TypeVar

import msgspec
from msgspec import Struct

from waypost.judge import prompts
from waypost.judge.prompts import Answer
from waypost.util import files
from waypost.util.errors import WaypostError
from waypost.util.text import clip, digest_of, duration, line, plural

OUTPUT_TOKENS = 8_192
ALLOW_MORE_TIME = "Try again, or allow more with WAYPOST_JUDGE_TIMEOUT."

_Grades = list[Annotated[float, msgspec.Meta(ge=0, le=1)]]

TRIES = 4
FIRST_PAUSE = 0.5
LONGEST_WAIT = 120.0
_KEPT_BYTES = 1_000
_CACHE_VERSION = "2"
"""Raise this when an answer that used to count no longer does."""

A = TypeVar("A", bound=Answer | None)
Reading = list[float | None]
"""A grade for each of a question's tags, or None where there was none to read."""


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


class Cache:
    """It holds only numbers, each under a hash of the model, the whole prompt and the sample."""

    def __init__(self, identity: str, fresh: bool) -> None:
        home = os.environ.get("XDG_CACHE_HOME", "")
        home = home if os.path.isabs(home) else os.path.expanduser("~/.cache")
        self._folder = os.path.join(home, "waypost", "judge")
        self._identity = identity if os.path.isabs(home) else ""
        self._fresh = fresh

    def get(self, prompt: str, sample: int) -> list[float]:
        if self._identity and not self._fresh:
            with suppress(ValueError, msgspec.DecodeError):
                text = files.read_text(self._path(prompt, sample))
                return msgspec.json.decode(text, type=_Grades)
        return []

    def put(self, prompt: str, sample: int, grades: list[float]) -> None:
        if self._identity:
            with suppress(OSError):  # then it is only asked again
                os.makedirs(self._folder, exist_ok=True)
                files.replace(self._path(prompt, sample), [msgspec.json.encode(grades)])

    def _path(self, prompt: str, sample: int) -> str:
        name = digest_of(_CACHE_VERSION, self._identity, str(sample), prompt)
        return os.path.join(self._folder, name)


class Question(Struct):
    prompt: str
    tags: Sequence[str]
    sample: int
    """Tells the repeats of one prompt apart."""


class Usage(Struct):
    calls: int = 0
    """Those that the model answered."""
    cached: int = 0
    retries: int = 0
    unreadable: int = 0
    """The grades that were left out."""
    with_logprobs: int = 0
    tokens_in: int = 0
    tokens_out: int = 0
    cost: float = 0.0

    def describe(self) -> str:
        parts = [plural(self.calls, "call")]
        if self.calls:
            how = f"{self.with_logprobs:,} with log-probabilities"
            parts[0] += f" ({how if self.with_logprobs else 'sampled'})"
        if self.cached:
            parts.append(f"{self.cached:,} from the cache")
        if self.retries:
            parts.append(f"{self.retries:,} retried")
        if self.unreadable:
            parts.append(f"{plural(self.unreadable, 'grade')} unreadable")
        if self.tokens_in:
            parts.append(f"{self.tokens_in:,} tokens in, {self.tokens_out:,} out")
        return ", ".join(parts + ([f"${self.cost:,.2f}"] if self.cost else []))


class Caller:
    def __init__(self, backend: Backend, concurrency: int, fresh: bool) -> None:
        self.backend = backend
        self.usage = Usage()
        self.last_unreadable = ""
        self._concurrency = concurrency
        self._cache = Cache(backend.identity, fresh)
        self._lock = threading.Lock()
        self._hold_until = 0.0

    def ask_all(self, questions: list[Question], tick: Callable[[int], None]) -> list[Reading]:
        """``tick`` is told often how many more are done. If it raises, all is given up."""
        readings: list[Reading] = [
            [*self._cache.get(question.prompt, question.sample)] for question in questions
        ]
        missing = [
            n for n, question in enumerate(questions) if len(readings[n]) != len(question.tags)
        ]
        self.usage.cached += len(questions) - len(missing)
        tick(len(questions) - len(missing))
        # The very first goes alone, so that a wrong key or model costs one request.
        alone = 0 if self.usage.calls else 1
        for batch in (missing[:alone], missing[alone:]):
            self._side_by_side({n: questions[n] for n in batch}, readings, tick)
        return readings

    def _side_by_side(
        self, questions: dict[int, Question], readings: list[Reading], tick: Callable[[int], None]
    ) -> None:
        waiting, stop = list(questions)[::-1], threading.Event()
        ended: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

        def work() -> None:
            while not stop.is_set():
                with self._lock:
                    if not waiting:
                        return
                    number = waiting.pop()
                try:
                    readings[number] = self._read(questions[number], stop)
                except Exception as error:
                    ended.put(error)
                    stop.set()
                else:
                    ended.put(None)

        # Not an executor: at exit it waits for its threads, and a request can take minutes.
        for _ in range(min(self._concurrency, len(questions))):
            threading.Thread(target=work, daemon=True).start()
        try:
            left = len(questions)
            while left:
                before = left
                with suppress(queue.Empty):
                    if error := ended.get(timeout=0.1):
                        raise error
                    left -= 1
                tick(before - left)
        finally:
            stop.set()

    def _read(self, question: Question, stop: threading.Event) -> Reading:
        """An answer without its grades gets one more chance: it is continued, or else redone."""
        answer = self._call(lambda: self.backend.ask(question.prompt, stop), stop)
        reading = [prompts.read_grade(answer, tag) for tag in question.tags]
        if None in reading and answer.tokens:
            reading = self._continue(question, answer, stop) or reading
        if None in reading:
            answer = self._call(lambda: self.backend.ask(question.prompt, stop), stop)
            again = [prompts.read_grade(answer, tag) for tag in question.tags]
            reading = min(again, reading, key=lambda grades: grades.count(None))
        if None in reading:
            with self._lock:
                self.usage.unreadable += reading.count(None)
                said = f"It said: {line(answer.text[-200:], 200) or 'nothing'}"
                self.last_unreadable = answer.cut_short or said
        else:
            self._cache.put(question.prompt, question.sample, [grade or 0.0 for grade in reading])
        return reading

    def _continue(self, question: Question, answer: Answer, stop: threading.Event) -> Reading:
        """Small models often ignore the format, so a sentence is begun that a letter must end."""
        begun = answer.text.partition("<grade")[0].rstrip()
        if answer.cut_short:  # it may have filled the context
            begun = clip(begun, _KEPT_BYTES, "")
        reading: Reading = []
        for tag in question.tags:
            begun += prompts.lead_in(tag)
            more = self._call(partial(self.backend.go_on, question.prompt, begun, stop), stop)
            if more is None or (grade := prompts.read_continued(more)) is None:
                return []
            reading.append(grade)
            begun += f'{more.text.strip()[:1]}".'
        return reading

    def _call(self, request: Callable[[], A], stop: threading.Event) -> A:
        tries = 0
        while True:
            while (rest := self._hold_until - time.monotonic()) > 0 and not stop.wait(rest):
                pass
            if stop.is_set():
                raise stopped()
            try:
                answer = request()
            except Transient as failure:
                self._back_off(failure, tries := tries + 1)
            else:
                self._count(answer)
                return answer

    def _back_off(self, failure: Transient, tries: int) -> None:
        """All threads wait, since a limit or an outage meets them all."""
        if (failure.wait or 0) > LONGEST_WAIT:
            failure.hint = f"It asks for a pause of {duration(failure.wait or 0)}. Try again then."
            raise failure
        if tries >= TRIES:
            failure.message += f" It was tried {tries} times."
            raise failure
        pause = max(failure.wait or 0, FIRST_PAUSE * 2 ** (tries - 1) * random.uniform(0.75, 1))
        with self._lock:
            self.usage.retries += 1
            self._hold_until = max(self._hold_until, time.monotonic() + pause)

    def _count(self, answer: Answer | None) -> None:
        if answer:
            with self._lock:
                self.usage.calls += 1
                self.usage.with_logprobs += any(token.top_logprobs for token in answer.tokens)
                self.usage.tokens_in += answer.tokens_in
                self.usage.tokens_out += answer.tokens_out
                self.usage.cost += answer.cost
