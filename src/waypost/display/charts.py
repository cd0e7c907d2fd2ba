"""Running totals over a mission's life, from the store's sums by period."""

from collections.abc import Callable
from itertools import accumulate

from msgspec import Struct

from waypost.display.rendering import clock
from waypost.display.visit import Visit
from waypost.memory.runs import Spending
from waypost.records.base import PERIODS
from waypost.records.plan import Task
from waypost.records.runs import MICRODOLLARS, Run
from waypost.util.text import epoch, iso

_MOST_PERIODS = 240
_SOME_RUNS = 20


class Chart(Struct):
    title: str
    tone: str
    latest: str
    top: str
    start: str
    end: str
    line: str
    """An SVG path in a square of 100."""


def of_mission(visit: Visit, tasks: int, spent: Spending) -> list[Chart]:
    """Both share one span of time, which ends with the last thing that either counts."""
    store, key = visit.store, visit.mission.key
    last = store.last(Task, "task:accepted", key)
    moments = [last.acceptance.at] if last and last.acceptance else []
    moments += [run.closed_at for run in store.linked(Run, "run", key, _SOME_RUNS, last=True)]
    end = min(max(map(epoch, moments), default=0), visit.now)
    if end <= 0:
        return []
    start = min(epoch(visit.mission.created_at), end)
    length = next((one for one in PERIODS if (end - start) / one < _MOST_PERIODS), max(PERIODS))
    periods = range(int(start // length), int(end // length) + 1)[-_MOST_PERIODS:]
    names = [f"{key} {iso(period * length)[: PERIODS[length]]}" for period in periods]
    style = "%H:%M:%S" if length == 1 else "%-d %b, %H:%M" if length < 86_400 else "%-d %b %Y"
    ends = clock(max(start, periods[0] * length), style), clock(end, style)

    def chart(title: str, tone: str, amount: str, top: int, say: Callable[[int], str]) -> Chart:
        steps, total = [store.count(amount, name) for name in names], store.count(amount, key)
        top = max(top, total, 1)
        totals = list(accumulate(steps, initial=total - sum(steps)))
        return Chart(title, tone, say(total), say(top), *ends, _path(totals, top))

    charts = [chart("Tasks accepted", "good", "task:accepted", tasks, "{:,}".format)] * bool(tasks)
    if spent.priced:
        charts.append(chart("Cost", "calm", "spent:cost", 0, _dollars))
    elif spent.runs:
        charts.append(chart("Runs", "calm", "spent:runs", 0, "{:,}".format))
    return charts


def _dollars(amount: int) -> str:
    return f"${amount / MICRODOLLARS:,.2f}"


def _path(totals: list[int], top: int) -> str:
    """Each step is drawn in the middle of its period."""
    heights = [f"{100 - 100 * total / top:.1f}" for total in totals]
    steps = [
        f"H{100 * (number + 0.5) / (len(totals) - 1):.1f}V{height}"
        for number, height in enumerate(heights[1:])
        if height != heights[number]
    ]
    return f"M0 {heights[0]}{''.join(steps)}H100"
