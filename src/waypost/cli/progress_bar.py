"""A bar on the terminal for a command that has many records to write, or calls to make."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from waypost.store.workspace import Workspace


@contextmanager
def for_records(ws: Workspace) -> Iterator[None]:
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
def for_calls(ws: Workspace) -> Iterator[None]:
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
