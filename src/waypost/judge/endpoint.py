"""Posting JSON to a model's API, and what its failures mean. The key goes nowhere else."""

import math
import re
import threading
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import TypeVar

import httpx2
import msgspec

from waypost import __version__
from waypost.judge.backend import ALLOW_MORE_TIME, JudgeFailed, Transient, refused
from waypost.util.errors import Json, usage
from waypost.util.masking import MASK, mask
from waypost.util.text import duration, line

_LARGEST_REPLY = 64_000_000
_CONNECT_SECONDS = 10
# These come as a 429 or a 400, and neither a wait nor a plainer request helps.
_OUT_OF_MONEY = re.compile(
    rb"insufficient_quota|credit.balance|spend_limit|usage_limit_exceeded|reached your specified"
)
_CHECK_KEY = "Check WAYPOST_JUDGE_KEY, and that it may use this model."
_ADD_CREDIT = "Add credit to the account, or raise its spending limit."
_HINTS = {
    401: _CHECK_KEY,
    402: _ADD_CREDIT,
    403: _CHECK_KEY,
    404: "Check WAYPOST_JUDGE_MODEL, and WAYPOST_JUDGE_URL, which often ends in /v1.",
    413: "Give it shorter texts.",
}

R = TypeVar("R")


class Rejected(JudgeFailed):
    """The server will not take the request as it is. It may take a plainer one."""


class Endpoint:
    def __init__(
        self, base: str, path: str, key: str, headers: dict[str, str], seconds: float
    ) -> None:
        self._url = _address(base, path)
        self._key = key
        self._seconds = seconds
        self.host = self._url.netloc.decode()
        """All of the address that is ever shown: a path or a query may hold a secret."""
        self.identity = str(self._url)
        self._client = httpx2.Client(
            headers={**headers, "User-Agent": f"waypost/{__version__}"},
            timeout=httpx2.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS)),
            follow_redirects=False,
        )

    def close(self) -> None:
        self._client.close()

    def without_key(self, text: str) -> str:
        # A short one is a local server's dummy, and may be any word.
        return text.replace(self._key, MASK) if len(self._key) >= 8 else text

    def post(self, body: Json, shape: type[R], stop: threading.Event) -> R:
        response, data = self._exchange(body, stop)
        if not response.is_success:
            raise self._failure(response, data)
        try:
            # A token can be part of a character, which some servers send as it is.
            return msgspec.json.decode(data.decode(errors="replace"), type=shape)
        except (msgspec.DecodeError, RecursionError):
            message = f"{self.host} did not answer as this API does: {self._said(data)}"
            hint = "Check WAYPOST_JUDGE_URL and WAYPOST_JUDGE."
            raise JudgeFailed("judge_unreadable", message, hint) from None

    def _exchange(self, body: Json, stop: threading.Event) -> tuple[httpx2.Response, bytes]:
        late = Transient(f"{self.host} did not answer within {duration(self._seconds)}.")
        late.hint = ALLOW_MORE_TIME
        deadline, data = time.monotonic() + self._seconds, bytearray()
        try:
            with self._client.stream("POST", self._url, json=body) as response:
                # The client's own limit is for each read, which a trickle never reaches.
                for chunk in response.iter_bytes():
                    data += chunk
                    if time.monotonic() > deadline or stop.is_set():
                        raise late
                    if len(data) > _LARGEST_REPLY:
                        raise refused(f"The answer of {self.host} has no end.", _HINTS[404])
                return response, bytes(data)
        except (httpx2.ReadTimeout, httpx2.WriteTimeout):
            raise late from None
        except httpx2.HTTPError as error:
            cause = line(mask(self.without_key(str(error)))) or type(error).__name__
            failure = Transient(f"{self.host} could not be reached ({cause}).")
            failure.hint = "Check WAYPOST_JUDGE_URL, and that the server is running."
            raise failure from None

    def _failure(self, response: httpx2.Response, data: bytes) -> JudgeFailed:
        status = response.status_code
        if 300 <= status < 400:
            message = f"{self.host} answered {status}, a redirect, which is never followed."
            return refused(message, "Set WAYPOST_JUDGE_URL to the final address.")
        message = f"{self.host} answered {status}: {self._said(data)}"
        if status in (400, 429) and _OUT_OF_MONEY.search(data):
            return refused(message, _ADD_CREDIT)
        transient = status in (408, 409, 429) or status >= 500
        if transient and response.headers.get("x-should-retry") != "false":
            return Transient(message, retry_after(response.headers))
        if status in (400, 422) or (status == 403 and b"logprobs" in data):
            hint = "Check WAYPOST_JUDGE_MODEL, and that the texts fit the model's context."
            return Rejected("judge_refused", message, hint)
        return refused(message, _HINTS.get(status, "See the server's own log."))

    def _said(self, data: bytes) -> str:
        text = data.decode(errors="replace")
        with suppress(msgspec.DecodeError, RecursionError, KeyError, TypeError):
            text = str(msgspec.json.decode(text)["error"]["message"])
        return line(mask(self.without_key(text)[:2_000]), 400) or "(nothing)"


def retry_after(headers: httpx2.Headers) -> float | None:
    """In seconds. The standard header may also give a date."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(ValueError):
            if 0 <= (seconds := float(headers.get(name, "")) * unit) < math.inf:
                return seconds
    with suppress(ValueError, OverflowError):
        due = parsedate_to_datetime(headers.get("retry-after", ""))
        return max(0.0, float(due.timestamp()) - time.time())
    return None


def _address(base: str, path: str) -> httpx2.URL:
    """``base`` may stop anywhere along ``path``. The refusal does not repeat it."""
    hint = "Write it like http://localhost:8080/v1, and put the key in WAYPOST_JUDGE_KEY."
    with suppress(httpx2.InvalidURL, ValueError):
        url = httpx2.URL(base)
        if url.scheme in ("http", "https") and url.host and not url.userinfo:
            given = url.path.rstrip("/").removesuffix(path)
            if path.startswith("/v1/"):
                given = given.removesuffix("/v1")
            return url.copy_with(path=given + path, fragment=None)
    raise usage("WAYPOST_JUDGE_URL is not an http or https address without a login.", hint)
