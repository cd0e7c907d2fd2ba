"""Telling a person, once each, what needs them. It works beside the loop, and never holds it up."""

import json
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Protocol, Self
from urllib.parse import SplitResult, parse_qs, urlsplit

import msgspec

from waypost import __version__
from waypost.hosts import AgentUnusable
from waypost.hosts.agent import last_line
from waypost.plan import needs
from waypost.records.base import WORKSPACE
from waypost.records.plan import Mission
from waypost.records.runs import Run
from waypost.store.events import Patch
from waypost.store.workspace import Workspace, open_store
from waypost.util import files, processes, shell
from waypost.util.errors import Json, WaypostError, usage
from waypost.util.masking import mask
from waypost.util.retry_after import retry_after
from waypost.util.text import clip, digest_of, duration, inert, line

_ENDINGS = ("completed", "waiting", "budget_spent", "stalled", "agent_unusable", "error")
_POLL_SECONDS = 1.0
_RETRY_SECONDS = 1.0
_LATER_SECONDS = 600.0
_CLOSING_SECONDS = 25.0
_ONE_BY_ONE = 3
"""More news of a kind than this, at one time, goes out as one message."""
_MESSAGE_BYTES = 8_000
_TIMES = re.compile(r"\b(?:[\d.]+[dhms])+\b|\d\d:\d\d[\d:.]*")

SEND_SECONDS = 10.0
_CHAT_BYTES = 1_900  # Discord refuses more than 2,000 characters
_NTFY_BYTES = 4_000  # from 4,096 on, ntfy makes an attachment of it
_LONGEST_PAUSE = 20.0
"""A receiver that asks for more is not waited for, since the loop may be closing."""

_ASKING_SECONDS = 1.0


class _News(msgspec.Struct):
    event: str
    mission: Mission | None
    text: str
    ids: list[str]
    versions: dict[str, str]
    """For each subject, what it has come to. A subject is news again only when that changes."""


class Notifier:
    """Wrap the loop in it. An error that ends the loop is news as well."""

    def __init__(self, ws: Workspace, command: str | None, webhook: str | None) -> None:
        if command is not None and not command.strip():
            raise usage("--notify is empty.", "Give a shell command, or leave it out.")
        url = os.environ.get("WAYPOST_WEBHOOK", "") if webhook is None else webhook
        ways: list[Channel] = [_Webhook(url)] if url else []
        ways += [_CommandChannel(command, ws.root)] if command else []
        self._ws = ws
        self._couriers = [_Courier(ws, way) for way in ways]
        self._ending: _News | None = None
        self._mission: Mission | None = None
        """Whose blocks and questions get a last look."""

    def __enter__(self) -> Self:
        for courier in self._couriers:
            courier.start()
        return self

    def ended(self, mission: Mission | None, ending: str, reason: str, text: str) -> None:
        if ending != "interrupted":
            self._mission = mission
        if ending not in _ENDINGS or not self._couriers:
            return
        standing = [ending, _TIMES.sub("", reason)]
        if mission:  # the same ending after further progress is news
            accepted = self._ws.store.count("task:accepted", mission.key)
            standing += [str(accepted), mission.completed_at]
        subject = f"ending {mission.key if mission else ''}"
        self._ending = _News(ending, mission, text, [], {subject: digest_of(*standing)})
        if mission:
            for courier in self._couriers:
                courier.forget("ending ")  # it got past whatever error had stopped it before

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        # A mistyped command is seen by whoever typed it, and another loop speaks for itself.
        code = getattr(error, "code", "")
        if isinstance(error, Exception) and code not in ("usage", "loop_running"):
            ending = "agent_unusable" if isinstance(error, AgentUnusable) else "error"
            said = (
                f"{error.message} {error.hint}" if isinstance(error, WaypostError) else repr(error)
            )
            self.ended(None, ending, said, f"The loop stopped. {said}".strip())
        for courier in self._couriers:
            courier.close(self._mission, self._ending)
        deadline = time.monotonic() + (_CLOSING_SECONDS if self._ending or self._mission else 1)
        for courier in self._couriers:
            with suppress(KeyboardInterrupt):  # the summary is still worth having
                courier.join(max(0, deadline - time.monotonic()))
            if courier.is_alive():
                deadline = 0
                self._ws.say(f"Not waiting any longer for the {courier.channel.name}.")


class Channel(Protocol):
    name: str
    not_before: float
    """When the receiver has asked to be tried again, by the monotonic clock."""

    def send(self, event: Json) -> str:
        """Returns why it failed, or nothing."""


class Observer:
    """Make it, use it and close it in one thread."""

    def __init__(self, watched: Workspace) -> None:
        self._watched = watched
        self._process = processes.identify(os.getpid())
        self._seen: tuple[int, ...] = ()
        self.ws = self._open()

    def _open(self) -> Workspace:
        store = open_store(self._watched.paths)
        store.retry_seconds = self._watched.store.retry_seconds
        store.notices = self._watched.store.notices
        return Workspace(store, self._watched.actor)

    def has_news(self) -> bool:
        """Catch up, if anything was recorded since the last time. Otherwise it costs one stat."""
        try:
            journal = os.stat(self._watched.store.path)
        except OSError:  # not made yet, or deleted: that is for the loop to repair
            return False
        state: tuple[int, ...] = (journal.st_ino, journal.st_size, journal.st_mtime_ns)
        if self._watched.paths.is_connected():  # other machines write without touching the file
            state = (*state, int(time.monotonic() / _ASKING_SECONDS))
        if state == self._seen:
            return False
        if self.ws.paths is not self._watched.paths:  # the loop has run `git init`
            self.close()
            self.ws = self._open()
        self.ws.store.refresh()
        self._seen = state
        return True

    def loop(self) -> Run | None:
        """The record of this process's loop, while that is at work."""
        going = self.ws.store.linked(Run, "loop:open", WORKSPACE)
        return next((run for run in going if run.owner == self._process), None)

    def close(self) -> None:
        self.ws.store.close()


class _Courier(threading.Thread):
    """One for each channel, so that one that hangs delays no other."""

    def __init__(self, ws: Workspace, channel: Channel) -> None:
        super().__init__(daemon=True)
        self.channel = channel
        self._ws = ws
        self._closing = threading.Event()
        self._mission: Mission | None = None
        self._ending: _News | None = None
        self._told: dict[str, str] = {}
        self._complaint = ""
        self._again_at = 0.0
        """After a failure, when to try once more."""

    def close(self, mission: Mission | None, ending: _News | None) -> None:
        self._mission, self._ending = mission, ending
        self._closing.set()

    def run(self) -> None:
        observer = Observer(self._ws)
        while not self._closing.wait(_POLL_SECONDS):
            if time.monotonic() >= self._again_at:
                self._look(observer, None)
        if self._mission:
            self._look(observer, self._mission)
        if self._ending and self._is_new(self._ending.versions):
            self._deliver(self._ending)
        observer.close()

    def _look(self, observer: Observer, mission: Mission | None) -> None:
        try:
            if not (observer.has_news() or self._again_at or mission):
                return
            # Only the loop that holds the mission speaks for it.
            if not mission and (loop := observer.loop()):
                mission = observer.ws.store.get(Mission, loop.mission)
            sent = not mission or all(map(self._deliver, self._gather(observer.ws, mission)))
        except (WaypostError, OSError) as error:
            sent = self._complain(line(str(error)))
        now, asked = time.monotonic(), self.channel.not_before
        if sent:
            self._again_at = 0
        else:
            self._again_at = asked if asked > now else now + _LATER_SECONDS

    def _gather(self, ws: Workspace, mission: Mission) -> Iterator[_News]:
        for kind in ("blocked", "question"):
            found = ((need, _version(ws, need)) for need in needs.of_kind(ws, mission.key, kind))
            fresh = [(need, version) for need, version in found if self._is_new(version)]
            for batch in [fresh] if len(fresh) > _ONE_BY_ONE else [[event] for event in fresh]:
                rows = [f"{need.text}\n  {need.command}" for need, _ in batch[:_ONE_BY_ONE]]
                if len(batch) > _ONE_BY_ONE:
                    rows.append(f"And {len(batch) - _ONE_BY_ONE:,} more: {needs.LISTS[kind]}")
                versions = {key: value for _, version in batch for key, value in version.items()}
                yield _News(
                    kind, mission, "\n".join(rows), [need.id for need, _ in batch], versions
                )

    def _deliver(self, news: _News) -> bool:
        event = self._event(news)
        if self._send(event):
            time.sleep(_RETRY_SECONDS)
            if failure := self._send(event):
                return self._complain(failure)
        self._complaint = ""
        self._told |= news.versions
        for subject, version in news.versions.items():
            if path := self._marker(subject):
                with suppress(OSError):  # then only a later loop repeats it
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                    files.replace(path, [version.encode()])
        return True

    def _send(self, event: Json) -> str:
        try:
            return self.channel.send(event)
        except (WaypostError, OSError) as error:
            return line(str(error))

    def _complain(self, failure: str) -> bool:
        if failure != self._complaint:
            self._ws.say(f"Warning: the {self.channel.name} failed. {failure}")
        self._complaint = failure
        return False

    def _event(self, news: _News) -> Json:
        ws, mission = self._ws, news.mission
        about = f" ({line(mission.goal, 80)})" if mission else ""
        message = f"Waypost in {line(os.path.basename(ws.root))}{about}: {news.text}"
        return {
            "event": news.event,
            "message": clip(mask(inert(message)), _MESSAGE_BYTES),
            "mission": mission.id if mission else None,
            "ids": news.ids,
            "root": ws.root,
            "at": ws.timestamp(),
        }

    def _is_new(self, versions: dict[str, str]) -> bool:
        return any(
            version != (self._told.get(subject) or files.read_text(self._marker(subject)))
            for subject, version in versions.items()
        )

    def forget(self, subject: str) -> None:
        with suppress(OSError):
            files.remove(self._marker(subject))

    def _marker(self, subject: str) -> str:
        """Beside the journal's mirror if possible, where `git clean` does not reach."""
        paths = self._ws.paths
        home = next(
            (folder for folder in (paths.git_state, paths.local) if os.access(folder, os.W_OK)), ""
        )
        return home and os.path.join(home, "notified", digest_of(self.channel.name, subject))


def _version(ws: Workspace, need: needs.Need) -> dict[str, str]:
    """A task that is blocked a second time is news again, even for the same reason."""
    events = ws.store.history(need.key) if need.kind == "blocked" else []
    blocks = [
        event.id for event in events if "blocked" in msgspec.json.decode(event.body, type=Patch).set
    ]
    return {need.key: blocks[-1] if blocks else need.kind}


class _CommandChannel:
    name = "notify command"
    not_before = 0.0

    def __init__(self, command: str, cwd: str) -> None:
        self._command, self._cwd = command, cwd

    def send(self, event: Json) -> str:
        env = shell.environment(
            {"WAYPOST_EVENT": event["event"], "WAYPOST_MESSAGE": event["message"]}
        )
        job = shell.Command(
            self._command, self._cwd, SEND_SECONDS, os.devnull, env, json.dumps(event) + "\n"
        )
        with shell.Watchdog() as watchdog:
            watchdog.start(job)
            result = watchdog.result()
        if result.timed_out:
            return f"It took more than {SEND_SECONDS:g}s."
        said = last_line(result.output)
        return "" if result.passed else f"It exited with code {result.exit_code}. {said}".strip()


class _Webhook:
    """Its URL is a secret, so no message here quotes it, or an error that might."""

    name = "webhook"

    def __init__(self, url: str) -> None:
        given = url.strip()
        url = given.removeprefix("ntfy+")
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
        self._is_plain = _wants_plain_text(parts, is_ntfy=url != given)
        self._refusal = ""
        self.not_before = 0.0

    def send(self, event: Json) -> str:
        import httpx2  # slow to load, and most loops have no webhook

        if (rest := self.not_before - time.monotonic()) > _LONGEST_PAUSE:
            return self._refusal
        time.sleep(max(0, rest))
        if self._is_plain:
            kind, body = "text/plain; charset=utf-8", clip(event["message"], _NTFY_BYTES)
        else:
            kind, body = "application/json", json.dumps(event | _for_chats(event["message"]))
        try:
            # A redirect would drop the body and report a success.
            with httpx2.stream(
                "POST",
                self._url,
                content=body.encode(errors="replace"),
                headers={"Content-Type": kind, "User-Agent": f"waypost/{__version__}"},
                timeout=SEND_SECONDS,
                follow_redirects=False,
            ) as reply:
                if reply.is_success:
                    return ""
                # Only its beginning, since an answer may have no end.
                said = next(reply.iter_bytes(), b"") if reply.status_code == 429 else b""
        except (httpx2.HTTPError, httpx2.InvalidURL, ImportError, OSError, ValueError) as error:
            return f"It could not be reached ({type(error).__name__})."
        self._refusal = f"It answered {reply.status_code}."
        if pause := retry_after(reply.headers, said):
            self.not_before = time.monotonic() + pause
            self._refusal += f" It asks for a pause of {duration(pause)}."
        return self._refusal


def _wants_plain_text(url: SplitResult, is_ntfy: bool) -> bool:
    """An ntfy topic shows the body as it is, unless its URL has a template to fill from JSON."""
    has_template = {"tpl", "template", "x-template"} & parse_qs(url.query).keys()
    return (is_ntfy or (url.hostname or "").startswith("ntfy.")) and not has_template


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
