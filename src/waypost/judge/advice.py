"""Putting a judge's scores into words, and on record."""

from collections.abc import Sequence

from waypost.judge import tournament
from waypost.judge.tournament import Standing
from waypost.judge.verifier import WEAK, Verifier, is_stalled
from waypost.records.runs import Entry, Judgement
from waypost.util.text import plural

_SAME = 1e-6


def note_ranking(
    judgement: Judgement, entries: Sequence[Entry], standings: list[Standing], judge: Verifier
) -> None:
    for entry, standing in zip(entries, standings, strict=True):
        entry.grade, entry.score = round(standing.grade, 6), round(standing.score, 6)
    first, second = tournament.best_first(standings)[:2]
    best = entries[first].name
    if standings[first].score - standings[second].score < _SAME:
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
    stall = " It seems to be going nowhere." * is_stalled(grades)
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
