"""What a long command shows in a terminal. A loop's lines scroll above a few of status.

No mode of the terminal is changed, not even the cursor's, so a kill leaves nothing to restore.
"""

import os
import queue
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TextIO

from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from waypost.memory import runs
from waypost.plan import needs, progress, reminders
from waypost.records.plan import Mission, Task
from waypost.records.runs import Run
from waypost.reports.notify import Observer
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError
from waypost.util.masking import mask
from waypost.util.text import duration, epoch, inert, line, plural

_TICK_SECONDS = 1.0

Row = list[tuple[str, str]]
"""Pieces of text, each with its style."""

_NEEDS = {"question": "question", "blocked": "blocked task", "proposal": "proposal"}
_STYLES = {"": "", "loop": "bold", "tool": "cyan", "faint": "dim"}
_STYLES |= {"added": "green", "removed": "red", "failed": "red"}
_MARGIN = re.compile(r" +(\[[^]]*\] )?([|!>] +)?")
_WIDEST_BAR = 24
_REMINDERS = 2


class LiveView:
    """One thread does all the drawing, so ``say`` suits any thread and any signal handler."""

    def __init__(self, ws: Workspace, stream: TextIO, plainly: Callable[[str], None]) -> None:
        self._ws = ws
        self._descriptor = stream.fileno()
        self._plainly = plainly
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._closed = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def say(self, text: str) -> None:
        self._lines.put(text)

    def close(self) -> None:
        self._lines.put(None)
        with suppress(KeyboardInterrupt):
            self._thread.join()

    def _run(self) -> None:
        observer = Observer(self._ws)
        try:
            with open(
                self._descriptor, "w", encoding="utf-8", errors="backslashreplace", closefd=False
            ) as terminal:
                self._draw(Console(file=terminal), observer)
        except Exception as error:  # the loop matters more than the view of it
            self._plainly(f"The live view has stopped: {error!r}")
        finally:
            observer.close()
        while not self._closed:
            for text in self._take(None):
                self._plainly(text)

    def _draw(self, console: Console, observer: Observer) -> None:
        status: StatusLines | None = None
        shown: object = None
        with Live(
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        ) as live:
            console.show_cursor()
            while not self._closed:
                if lines := self._take(_TICK_SECONDS):
                    console.print(Text(inert(mask("\n".join(lines)))), soft_wrap=True)
                size, rows = console.size, []
                with suppress(WaypostError, OSError):  # the loop reports a store in trouble
                    if observer.has_news():
                        loop = observer.loop()
                        status = StatusLines(observer.ws, loop) if loop else None
                    if status and not self._closed and self._in_foreground():
                        rows = status.rows(time.time(), size.width, size.height)
                if (rows, size) != shown:
                    shown = rows, size
                    live.update(Group(*map(_text, rows)), refresh=True)

    def _take(self, timeout: float | None) -> list[str]:
        lines = []
        with suppress(queue.Empty):
            text = self._lines.get(timeout=timeout)
            while text is not None:
                lines.append(text)
                text = self._lines.get_nowait()
            self._closed = True
        return lines

    def _in_foreground(self) -> bool:
        """A background job that redrew itself would write over the shell's prompt."""
        with suppress(OSError, AttributeError):
            return os.tcgetpgrp(self._descriptor) == os.getpgrp()
        return True


def _text(row: Row) -> Text:
    return Text.assemble(*row, no_wrap=True, overflow="ellipsis")


class StatusLines:
    def __init__(self, ws: Workspace, loop: Run) -> None:
        store, mission = ws.store, loop.mission
        self._ws = ws
        self._awaited = reminders.pending(ws, store.get(Mission, mission))
        self._began = epoch(loop.created_at)
        tally = progress.counts(ws, store.get(Mission, mission))
        self._accepted, self._wanted = tally["accepted"], tally["total"]
        self._spent = runs.spent_on(ws, mission)
        self._runs = [
            (epoch(run.created_at), run.role, _subject(ws, run))
            for run in store.linked(Run, "run:open", mission)
            if run.is_launched
        ]
        counts = ((needs.count(ws, mission, kind), kind) for kind in needs.KINDS if kind in _NEEDS)
        self._needs = ", ".join(plural(count, _NEEDS[kind]) for count, kind in counts if count)

    def rows(self, now: float, width: int, height: int) -> list[Row]:
        rows: list[Row] = [[], self._progress(now, width)]
        room = max(1, height // 2 - 4)
        for began, role, subject in self._runs[:room]:
            rows.append([(f"{duration(int(now - began)):>6} ", ""), (role, "cyan"), (subject, "")])
        if len(self._runs) > room:
            rows.append([(f"       and {len(self._runs) - room} more", "dim")])
        if not self._runs:
            rows.append([("No agent is running.", "dim")])
        for reminder in self._awaited[:_REMINDERS]:
            rows.append([("Waiting: ", "cyan"), (reminders.describe(self._ws, reminder), "")])
        if (hidden := len(self._awaited) - _REMINDERS) > 0:
            rows.append([(f"         and {hidden:,} more: waypost remind list", "dim")])
        if self._needs:
            rows.append([(f"Needs you: {self._needs}.", "yellow"), (" See: waypost status", "")])
        if self._spent.runs:
            rows.append([(f"Mission so far: {self._spent.describe()}", "dim")])
        return rows[: height - 1]

    def _progress(self, now: float, width: int) -> Row:
        elapsed = int(now - self._began)
        # With no agent at work it moves by the minute, so a sleeping loop hardly draws.
        clock = duration(elapsed if self._runs else elapsed // 60 * 60)
        clock = f"  {clock}" if self._runs or elapsed >= 60 else ""
        if not self._wanted:
            return [("No tasks yet", "bold"), (clock, "dim")]
        label = f"{self._accepted:,} of {self._wanted:,} accepted"
        length = max(0, min(_WIDEST_BAR, width - len(label) - 10))
        done = length * self._accepted // self._wanted
        bar = [("█" * done, "green"), ("░" * (length - done) + (" " if length else ""), "dim")]
        return [*bar, (label, "bold"), (clock, "dim")]


def _subject(ws: Workspace, run: Run) -> str:
    if not run.task:
        return ""
    task, spent = ws.store.get(Task, run.task), runs.spent_on(ws, run.task)
    earlier = f" (after {plural(spent.runs, 'run')}, {spent.price()})" if spent.runs else ""
    return f" on {task.id}{earlier}: {line(task.title, 200)}"


@contextmanager
def watching(ws: Workspace, stream: TextIO) -> Iterator[None]:
    """In a terminal, what is too wide goes on beneath itself, and keeps its margin."""
    with open(stream.fileno(), "w", encoding="utf-8", errors="replace", closefd=False) as file:
        console = Console(file=file, highlight=False)

        def show(text: str, style: str) -> None:
            text = inert(mask(text))
            found = _MARGIN.match(text)
            margin = found[0] if found and len(found[0]) < console.width // 2 else ""
            rows = [text[len(margin) :]]
            if console.is_terminal:
                rows = [
                    row.plain for row in Text(rows[0]).wrap(console, console.width - len(margin))
                ]
            for row in rows:
                console.print(Text(margin + row.rstrip(), _STYLES[style]), soft_wrap=True)
                margin = margin.replace(">", " ")

        ws.show = show
        try:
            yield
        except KeyboardInterrupt:
            raise SystemExit(130) from None  # only the watching ends, which needs no words


@contextmanager
def record_progress(ws: Workspace) -> Iterator[None]:
    bar = _bar()
    task = bar.add_task("Reading", total=None)
    with ExitStack() as stack:
        if bar.console.is_interactive:
            stack.enter_context(bar)
            ws.show_progress = lambda done, total: bar.update(
                task, description="Importing", completed=done, total=total, refresh=not done
            )
        yield


@contextmanager
def call_progress(ws: Workspace) -> Iterator[None]:
    """It is on the screen only while calls are outstanding, so it mixes with no other line."""
    bar = _bar()
    task = bar.add_task("Judging")

    def show_progress(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        if done < total and bar.console.is_interactive:
            bar.start()
        elif bar.live.is_started:
            bar.stop()

    ws.show_progress = show_progress
    yield


def _bar() -> Progress:
    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn()
    return Progress(
        *columns, TimeElapsedColumn(), console=console, transient=True, refresh_per_second=4
    )
