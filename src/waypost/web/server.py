"""Listening on loopback. The URL is known, and works, before anything slow is loaded."""

import gc
import os
import secrets
import socket

from waypost.store.workspace import Workspace, user_name
from waypost.util.errors import WaypostError, usage

_LAST_PORT = 65_535


class Dashboard:
    def __init__(self, port: int, root: str, mission: str, actor: str) -> None:
        # Whoever started the server, a person is at the browser.
        self._settings = (root, mission, actor or user_name())
        if Workspace.open(*self._settings).run_name:
            hint = "A person runs it in their own terminal: waypost serve"
            raise WaypostError("not_your_role", "A loop's agent may not do this.", hint)
        self._socket = _listen(port)
        self._port: int = self._socket.getsockname()[1]
        self._token = secrets.token_hex(24)
        self.url = f"http://127.0.0.1:{self._port}/?token={self._token}"

    def run(self) -> None:
        import uvicorn

        from waypost.web.app import Gate, Site

        config = uvicorn.Config(
            Gate(Site(self._token, *self._settings).app, self._token, self._port),
            log_level="critical",
            access_log=False,  # each line would hold the token
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=1,
        )
        gc.freeze()  # or a large page pays for looking through all that has been loaded
        uvicorn.Server(config).run([self._socket])


def _listen(port: int) -> socket.socket:
    if port > _LAST_PORT:
        raise usage(f"--port is at most {_LAST_PORT}.", "Leave it out to get a free one.")
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        message = f"Port {port} cannot be used: {os.strerror(error.errno or 0)}."
        hint = "Name another, or leave out --port to get a free one."
        raise WaypostError("port_unavailable", message, hint) from None
    # Connections inherit this. Without it a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
