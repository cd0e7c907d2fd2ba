"""Keeping the machine from idle sleep. A closed lid still puts a laptop to sleep."""

import os
import sys
from contextlib import AbstractContextManager, nullcontext


def kept_awake() -> AbstractContextManager[object]:
    # On Linux it is the desktop that sleeps when idle, and it is asked through the session's bus.
    if sys.platform == "linux" and not os.environ.get("DBUS_SESSION_BUS_ADDRESS"):
        return nullcontext()
    from wakepy import keep

    return keep.running(on_fail="pass")
