"""The two things that a judge does: rank candidates, and follow the progress of work."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations, count, product
from statistics import fmean
from typing import TypeVar

from msgspec import Struct

from waypost.judge import prompts
from waypost.judge.client import Backend, Caller, JudgeFailed, Question, Reading, Usage
from waypost.judge.criteria import Criteria
from waypost.records.runs import Entry, Judgement
from waypost.store.workspace import Workspace
from waypost.util.errors import usage
from waypost.util.text import plural

PIVOTS = 2

Pair = tuple[int, int]
Grades = tuple[float, float]
Play = Callable[[list[Pair]], list[Grades]]
"""Grades each pair of one round."""

CONCURRENCY = 4
MOST_REPEATS = 32
WEAK = 0.5
"""Under this grade, the judge thinks that a candidate more likely fails than not."""
_STALL_BELOW = 0.35
_LEAST_GAIN = 0.05

T = TypeVar("T")

_SAME = 1e-6


class Score(Struct):
    score: float
    """Its mean chance of being preferred. This ranks, and says nothing of how good it is."""
    grade: float
    """Its mean grade, which does."""


def preference(first: float, second: float) -> float:
    return 1 / (1 + math.exp(second - first))


def comparisons(count: int) -> int:
    return min(math.comb(count, 2), _with_pivots(count))


def run_tournament(count: int, play: Play, seed: int) -> list[Score]:
    """Among a few candidates, comparing every pair is no more work than a tournament."""
    if math.comb(count, 2) > _with_pivots(count):
        return by_pivots(count, play, seed)
    pairs = list(combinations(range(count), 2))
    return _scores(count, pairs, play(pairs))


def by_pivots(count: int, play: Play, seed: int) -> list[Score]:
    """Each meets its neighbours in a shuffled ring, and then the ring's best."""
    order = list(range(count))
    random.Random(seed).shuffle(order)
    ring = list(zip(order, order[1:] + order[:1], strict=True))
    results = play(ring)
    pivots = best_first(_scores(count, ring, results))[:PIVOTS]
    final = [(other, pivot) for other in range(count) if other not in pivots for pivot in pivots]
    final += combinations(sorted(pivots), 2)
    return _scores(count, ring + final, results + play(final))


def best_first(scores: list[Score]) -> list[int]:
    """Of equals, the earlier comes first."""
    return sorted(range(len(scores)), key=lambda index: -round(scores[index].score, 9))


def _with_pivots(count: int) -> int:
    return count + PIVOTS * (count - PIVOTS) + math.comb(PIVOTS, 2)


def _scores(count: int, pairs: list[Pair], results: list[Grades]) -> list[Score]:
    met: list[list[Grades]] = [[] for _ in range(count)]
    for (first, second), (grade, other) in zip(pairs, results, strict=True):
        met[first].append((grade, other))
        met[second].append((other, grade))
    return [
        Score(fmean(preference(*both) for both in own), fmean(both[0] for both in own))
        for own in met
    ]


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
        return comparisons(candidates) * len(criteria.items) * self._repeats

    def calls_to_track(self, steps: int) -> int:
        return steps * self._repeats

    def rank(
        self, question: str, candidates: Sequence[str], criteria: Criteria, seed: int = 0
    ) -> list[Score]:
        rounds, repeats = count(), self._repeats

        def play(pairs: list[Pair]) -> list[Grades]:
            # A pair that meets again is sampled anew, since it is counted again.
            offset = next(rounds) * MOST_REPEATS
            questions = []
            for pair, criterion, repeat in product(pairs, criteria.items, range(repeats)):
                first, second = (candidates[n] for n in (pair[::-1] if repeat % 2 else pair))
                prompt = prompts.pair_prompt(question, first, second, criterion, criteria.note)
                questions.append(Question(prompt, prompts.PAIR_TAGS, offset + repeat // 2))
            by_criterion = _chunks(ask(questions), repeats)
            pooled = [self._pool(readings) for readings in by_criterion]
            return [
                (fmean(grade for grade, _ in pair), fmean(other for _, other in pair))
                for pair in _chunks(pooled, len(criteria.items))
            ]

        with self._asking(self.calls_to_rank(len(candidates), criteria)) as ask:
            return run_tournament(len(candidates), play, seed)

    def track(self, question: str, steps: Sequence[str]) -> list[float]:
        """A grade after each step, the last included, from a model that has seen no later one."""
        seen = (prompts.progress_prompt(question, steps[: n + 1]) for n in range(len(steps)))
        questions = [
            Question(prompt, prompts.PROGRESS_TAGS, repeat)
            for prompt, repeat in product(seen, range(self._repeats))
        ]
        with self._asking(len(questions)) as ask:
            by_step = _chunks(ask(questions), self._repeats)
            return [fmean(self._readable([reading[0] for reading in step])) for step in by_step]

    def _pool(self, readings: list[Reading]) -> Grades:
        """Each candidate needs a grade in each position, or the model's bias would decide."""
        straight, swapped = readings[::2], readings[1::2]
        first, other = (
            fmean(
                self._readable([reading[slot] for reading in straight])
                + self._readable([reading[1 - slot] for reading in swapped])
            )
            for slot in (0, 1)
        )
        return first, other

    def _readable(self, samples: Reading) -> list[float]:
        if found := [sample for sample in samples if sample is not None]:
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


def note_ranking(
    judgement: Judgement, entries: Sequence[Entry], scores: list[Score], judge: Verifier
) -> None:
    for entry, score in zip(entries, scores, strict=True):
        entry.grade, entry.score = round(score.grade, 6), round(score.score, 6)
    first, second = best_first(scores)[:2]
    best = entries[first].name
    if scores[first].score - scores[second].score < _SAME:
        judgement.summary = f"The judge finds {best} and {entries[second].name} equally good."
    else:
        judgement.best, judgement.summary = best, f"The judge prefers {best}."
    if is_weak(judgement):
        judgement.summary += " It thinks that none is good enough."
    _note_usage(judgement, judge)


def note_progress(
    judgement: Judgement, names: Sequence[str], grades: list[float], judge: Verifier
) -> None:
    steps = zip(names, grades, strict=True)
    judgement.entries = [Entry(name=name, grade=round(grade, 6)) for name, grade in steps]
    course = f"from {grades[0]:.2f} to {grades[-1]:.2f}" if grades[1:] else f"at {grades[0]:.2f}"
    stall = " It seems to be going nowhere." if is_stalled(grades) else ""
    judgement.summary = f"The judge puts the work {course}.{stall}"
    _note_usage(judgement, judge)


def grades_of(judgement: Judgement) -> list[float]:
    return [entry.grade for entry in judgement.entries if entry.grade is not None]


def is_weak(judgement: Judgement) -> bool:
    """A ranking always has a first, even when all are bad."""
    return max(grades_of(judgement), default=1) < WEAK


def _note_usage(judgement: Judgement, judge: Verifier) -> None:
    judgement.model = judge.name
    if count := judge.usage.unreadable:
        judgement.summary += f" That leaves out {plural(count, 'unreadable grade')}."
    for name in ("calls", "cached", "tokens_in", "tokens_out", "cost"):
        setattr(judgement, name, getattr(judge.usage, name))
