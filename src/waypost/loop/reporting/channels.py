"""The two ways in which news reaches a person who is not watching: a command, and a webhook."""

import json
import os
from typing import Protocol
from urllib.parse import urlsplit

from waypost import __version__
from waypost.hosts.agent import last_line
from waypost.util import shell
from waypost.util.errors import Json, usage
from waypost.util.text import clip

SECONDS = 10.0
_CHAT_BYTES = 1_900  # Discord refuses more than 2,000 characters


class Channel(Protocol):
    name: str

    def send(self, event: Json) -> str:
        """Returns why it failed, or nothing."""


class Command:
    name = "notify command"

    def __init__(self, command: str, cwd: str) -> None:
        self._command, self._cwd = command, cwd

    def send(self, event: Json) -> str:
        env = shell.environment(
            {"WAYPOST_EVENT": event["event"], "WAYPOST_MESSAGE": event["message"]}
        )
        job = shell.Command(
            self._command, self._cwd, SECONDS, os.devnull, env, json.dumps(event) + "\n"
        )
        with shell.Watchdog() as watchdog:
            watchdog.start(job)
            result = watchdog.result()
        if result.timed_out:
            return f"It took more than {SECONDS:g}s."
        said = last_line(result.output)
        return "" if result.passed else f"It exited with code {result.exit_code}. {said}".strip()


class Webhook:
    """Its URL is a secret, so no message here quotes it, or an error that might."""

    name = "webhook"

    def __init__(self, url: str) -> None:
        url = url.strip()
        try:
            parts = urlsplit(url)
            sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            sound = False
        if not (sound and url.isascii() and url.isprintable() and " " not in url):
            raise usage(
                "The webhook (--webhook or WAYPOST_WEBHOOK) is not an http:// or https:// URL.",
                "Give all of it, with spaces and letters outside ASCII percent-encoded.",
            )
        self._url = url

    def send(self, event: Json) -> str:
        import httpx2  # slow to load, and most loops have no webhook

        body = json.dumps(event | _for_chats(event["message"])).encode()
        headers = {"Content-Type": "application/json", "User-Agent": f"waypost/{__version__}"}
        try:
            # A redirect would drop the body and report a success. The answer's body is not read.
            with httpx2.stream(
                "POST",
                self._url,
                content=body,
                headers=headers,
                timeout=SECONDS,
                follow_redirects=False,
            ) as reply:
                return "" if reply.is_success else f"It answered {reply.status_code}."
        except (httpx2.HTTPError, httpx2.InvalidURL, ImportError, OSError, ValueError) as error:
            return f"It could not be reached ({type(error).__name__})."


def _for_chats(message: str) -> Json:
    """What Slack (``text``) and Discord (``content``) display: no markup, and nobody is pinged."""
    quiet = message.replace("@", "@\u200b")
    escaped = (
        clip(quiet, _CHAT_BYTES).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    )
    fenced = clip(quiet.replace("``", "`\u200b`\u200b"), _CHAT_BYTES)
    return {
        "text": escaped,
        "mrkdwn": False,
        "content": f"```\n{fenced}\n```",
        "allowed_mentions": {"parse": []},
    }
