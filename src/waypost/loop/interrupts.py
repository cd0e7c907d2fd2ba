"""The first Ctrl-C lets the runs under way finish. The second stops at once, as SIGTERM does."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from waypost.loop.limits import Budget

_HEARD = "Finishing what is under way, and starting nothing new. Ctrl-C again stops at once."


@contextmanager
def heeded(budget: Budget, say: Callable[[str], None]) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield  # the program around us has its own plans for the signal
        return

    def first(*_: object) -> None:
        terminate = signal.getsignal(signal.SIGTERM)
        signal.signal(
            signal.SIGINT, terminate if callable(terminate) else signal.default_int_handler
        )
        budget.interrupted = True
        # Not from here: this thread may be in the middle of printing.
        threading.Thread(target=say, args=(_HEARD,)).start()

    signal.signal(signal.SIGINT, first)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
