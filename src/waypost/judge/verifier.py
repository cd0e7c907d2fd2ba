"""The two things that a judge does: rank candidates, and follow the progress of work."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count, product
from statistics import fmean
from typing import TypeVar

from waypost.judge import prompts, tournament
from waypost.judge.backend import Backend, JudgeFailed
from waypost.judge.calls import Caller, Question, Reading, Usage
from waypost.judge.criteria import Criteria
from waypost.judge.tournament import Grades, Pair, Standing
from waypost.store.workspace import Workspace
from waypost.util.errors import usage
from waypost.util.text import plural

CONCURRENCY = 4
MOST_REPEATS = 32
WEAK = 0.5
"""Under this grade, the judge thinks that a candidate more likely fails than not."""
_STALL_BELOW = 0.35
_LEAST_GAIN = 0.05

T = TypeVar("T")


class Verifier:
    """It serves one ranking or one tracking. ``ws`` is only told of the progress."""

    def __init__(
        self,
        ws: Workspace,
        backend: Backend,
        repeats: int | None = None,
        concurrency: int = CONCURRENCY,
        fresh: bool = False,
    ) -> None:
        self._repeats = backend.repeats if repeats is None else repeats
        if self._repeats % 2 or not 2 <= self._repeats <= MOST_REPEATS:
            message = f"--repeats must be an even number from 2 to {MOST_REPEATS}."
            raise usage(message, "Each candidate is shown first as often as second.")
        self._ws = ws
        self._caller = Caller(backend, concurrency, fresh)
        self.name = backend.name

    @property
    def usage(self) -> Usage:
        return self._caller.usage

    def calls_to_rank(self, candidates: int, criteria: Criteria) -> int:
        return tournament.comparisons(candidates) * len(criteria.items) * self._repeats

    def calls_to_track(self, steps: int) -> int:
        return steps * self._repeats

    def rank(
        self, question: str, candidates: Sequence[str], criteria: Criteria, seed: int = 0
    ) -> list[Standing]:
        rounds, repeats = count(), self._repeats

        def play(pairs: list[Pair]) -> list[Grades]:
            # A pair that meets again is sampled anew, since it is counted again.
            offset = next(rounds) * MOST_REPEATS
            questions = []
            for pair, criterion, repeat in product(pairs, criteria.items, range(repeats)):
                first, second = (candidates[n] for n in (pair[::-1] if repeat % 2 else pair))
                prompt = prompts.pair(question, first, second, criterion, criteria.note)
                questions.append(Question(prompt, prompts.PAIR_TAGS, offset + repeat // 2))
            by_criterion = _chunks(ask(questions), repeats)
            pooled = [self._pool(readings) for readings in by_criterion]
            return [
                (fmean(one for one, _ in pair), fmean(other for _, other in pair))
                for pair in _chunks(pooled, len(criteria.items))
            ]

        with self._asking(self.calls_to_rank(len(candidates), criteria)) as ask:
            return tournament.rank(len(candidates), play, seed)

    def track(self, question: str, steps: Sequence[str]) -> list[float]:
        """A grade after each step, the last included, from a model that has seen no later one."""
        seen = (prompts.progress(question, steps[: n + 1]) for n in range(len(steps)))
        questions = [
            Question(prompt, prompts.PROGRESS_TAGS, repeat)
            for prompt, repeat in product(seen, range(self._repeats))
        ]
        with self._asking(len(questions)) as ask:
            by_step = _chunks(ask(questions), self._repeats)
            return [fmean(self._readable([one[0] for one in step])) for step in by_step]

    def _pool(self, readings: list[Reading]) -> Grades:
        """Each candidate needs a grade in each position, or the model's bias would decide."""
        straight, swapped = readings[::2], readings[1::2]
        one, other = (
            fmean(
                self._readable([reading[slot] for reading in straight])
                + self._readable([reading[1 - slot] for reading in swapped])
            )
            for slot in (0, 1)
        )
        return one, other

    def _readable(self, samples: Reading) -> list[float]:
        if found := [one for one in samples if one is not None]:
            return found
        message = f"{self.name} gave no grade that can be read. {self._caller.last_unreadable}"
        raise JudgeFailed("judge_unreadable", message, "Try again, or use another model.")

    @contextmanager
    def _asking(self, total: int) -> Iterator[Callable[[list[Question]], list[Reading]]]:
        ws, done = self._ws, 0

        def tick(more: int) -> None:
            nonlocal done
            done += more
            ws.show_progress(done, total)
            if ws.heartbeat:
                ws.heartbeat(f"the judge, {done} of {total} calls")

        ws.say(f"Asking {self.name}: {plural(total, 'call')}, less any that are cached.")
        try:
            yield lambda questions: self._caller.ask_all(questions, tick)
        except JudgeFailed as failure:
            if self.usage.calls:
                failure.hint += f" Used so far: {self.usage.describe()}."
            raise
        finally:
            if done < total:
                ws.show_progress(total, total)


def is_stalled(progress: Sequence[float]) -> bool:
    """The last step left the work far from done, and no better than it had already been."""
    if len(progress) < 2:
        return False
    return progress[-1] < _STALL_BELOW and progress[-1] < max(progress[:-1]) + _LEAST_GAIN


def _chunks(items: list[T], size: int) -> list[list[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
