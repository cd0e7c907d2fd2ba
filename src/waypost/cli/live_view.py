"""A loop in a terminal: its lines scroll as ever, above a few that say where things stand.

No mode of the terminal is changed, not even the cursor's, so a kill leaves nothing to restore.
"""

import os
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TextIO

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from waypost.cli.standing import Row, Standing
from waypost.reports.notify import Observer
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError
from waypost.util.masking import mask
from waypost.util.text import inert

_TICK_SECONDS = 1.0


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
        standing: Standing | None = None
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
                        standing = Standing(observer.ws, loop) if loop else None
                    if standing and not self._closed and self._in_foreground():
                        rows = standing.rows(time.time(), size.width, size.height)
                if (rows, size) != shown:
                    shown = rows, size
                    live.update(Group(*map(_text, rows)), refresh=True)

    def _take(self, retry_seconds: float | None) -> list[str]:
        lines = []
        with suppress(queue.Empty):
            text = self._lines.get(timeout=retry_seconds)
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
