"""Models behind HTTP. The key goes nowhere else.

OpenAI's Chat Completions are spoken by many servers. Anthropic's Messages API gives no
log-probabilities, so its grades are sampled.
"""

import re
import threading
import time
from contextlib import suppress
from typing import Annotated, TypeVar

import httpx2
import msgspec
from msgspec import Meta, Struct

from waypost import __version__
from waypost.judge.client import ALLOW_MORE_TIME, OUTPUT_TOKENS, JudgeFailed, Transient, refused
from waypost.judge.prompts import Answer, Token
from waypost.util.errors import Json, usage
from waypost.util.masking import MASK, mask
from waypost.util.retry_after import retry_after
from waypost.util.text import duration, line

_LARGEST_REPLY = 64_000_000
_CONNECT_SECONDS = 10
# These come as a 429 or a 400, and neither a wait nor a plainer request helps.
_OUT_OF_MONEY = re.compile(
    rb"insufficient_quota|credit.balance|spend_limit|usage_limit_exceeded|reached your specified"
)
# What a token seldom reaches beyond: a word of any script with the sign before it, six digits, or
# a run of signs. Chinese has no spaces, so there it is four characters.
_PIECE = re.compile(r"\W?[A-Za-z\x80-\U0010ffff]+|\d{1,6}| ?[^\w\s]+", re.ASCII)
_CHINESE = re.compile(r"[\u4e00-\u9fff]{4}")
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

_OPENAI_CUT_SHORT = {
    "length": "Its answer was cut off at the limit of tokens.",
    "content_filter": "A content filter stopped its answer.",
}

ANTHROPIC_URL = "https://api.anthropic.com"
ANTHROPIC_VERSION = "2026-10-21"
_ANTHROPIC_CUT_SHORT = {
    "max_tokens": "Its answer was cut off at the limit of tokens.",
    "model_context_window_exceeded": "Its answer was cut off at the end of its context.",
    "refusal": "It declined to answer.",
}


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

    def require_whole(self, prompt: str, tokens_read: int) -> None:
        """Ollama, for one, cuts a prompt to fit its context, and only the count gives that away."""
        if 0 < tokens_read < (fewest := fewest_tokens(prompt)):
            raise refused(
                f"{self.host} cut the prompt: it read {tokens_read:,} tokens of at least "
                f"{fewest:,}, so its grade is not used.",
                "Give the model a longer context (for Ollama, set OLLAMA_CONTEXT_LENGTH where it "
                "is served), or give it shorter texts.",
            )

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
            return Transient(message, retry_after(response.headers, data))
        if status in (400, 422) or (status == 403 and b"logprobs" in data):
            hint = "Check WAYPOST_JUDGE_MODEL, and that the texts fit the model's context."
            return Rejected("judge_refused", message, hint)
        return refused(message, _HINTS.get(status, "See the server's own log."))

    def _said(self, data: bytes) -> str:
        text = data.decode(errors="replace")
        with suppress(msgspec.DecodeError, RecursionError, LookupError, TypeError):
            said = msgspec.json.decode(text)
            # Gemini puts its error in a list.
            text = str((said[0] if isinstance(said, list) else said)["error"]["message"])
        return line(mask(self.without_key(text)[:2_000]), 400) or "(nothing)"


def fewest_tokens(text: str) -> int:
    """Well under what models make of it. Not by its length: a token can be a line of dashes."""
    return (len(_PIECE.findall(text)) + len(_CHINESE.findall(text))) * 3 // 4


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


class _ChatMessage(Struct):
    content: str | None = None
    refusal: str | None = None


class _Logprobs(Struct):
    content: list[Token] | None = None


class _Choice(Struct):
    message: _ChatMessage
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _PromptDetails(Struct):
    cached_tokens: int | None = None


class _ChatUsage(Struct):
    prompt_tokens: int | None = None
    prompt_tokens_details: _PromptDetails | None = None
    completion_tokens: int | None = None

    @property
    def tokens_in(self) -> int:
        """The cached ones are a part of the count. If they are more, this server left them out."""
        counted = self.prompt_tokens or 0
        cached = (self.prompt_tokens_details or _PromptDetails()).cached_tokens or 0
        return counted + cached if cached > counted else counted


class _Completion(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]
    usage: _ChatUsage | None = None


class OpenAI:
    repeats = 2

    def __init__(self, url: str, model: str, key: str, seconds: float) -> None:
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._endpoint = Endpoint(url, "/chat/completions", key, headers, seconds)
        self._model = model
        self._options: Json = {
            "logprobs": True,
            "top_logprobs": 20,
            "max_completion_tokens": OUTPUT_TOKENS,
        }
        self._continues = True
        self.name = f"{model} at {self._endpoint.host}"
        self.identity = f"openai {self._endpoint.identity} {model}"

    def close(self) -> None:
        self._endpoint.close()

    def ask(self, prompt: str, stop: threading.Event) -> Answer:
        """Models differ in what they take, and only a refusal tells. It is remembered."""
        while True:
            options = self._options
            try:
                return self._complete([("user", prompt)], options, stop)
            except Rejected as refusal:
                if (plainer := _without_refused(options, refusal.message)) == options:
                    raise
                self._options = plainer

    def go_on(self, prompt: str, begun: str, stop: threading.Event) -> Answer | None:
        """llama.cpp continues a last message of the model's unasked, and vLLM if told to."""
        if not self._continues:
            return None
        options = {name: value for name, value in self._options.items() if "logprobs" in name}
        options |= {"max_tokens": 3, "temperature": 0}
        options |= {"continue_final_message": True, "add_generation_prompt": False}
        try:
            answer = self._complete([("user", prompt), ("assistant", begun)], options, stop)
        except Rejected:
            self._continues = False
            return None
        # llama.cpp repeats the beginning in the text, but not among the tokens.
        answer.text = "".join(token.token for token in answer.tokens)
        return answer

    def _complete(
        self, turns: list[tuple[str, str]], options: Json, stop: threading.Event
    ) -> Answer:
        hide = self._endpoint.without_key
        messages = [{"role": role, "content": hide(text)} for role, text in turns]
        body = {"model": self._model, "messages": messages, **options}
        reply = self._endpoint.post(body, _Completion, stop)
        choice, used = reply.choices[0], reply.usage or _ChatUsage()
        self._endpoint.require_whole("\n".join(text for _, text in turns), used.tokens_in)
        return Answer(
            hide(choice.message.content or choice.message.refusal or ""),
            (choice.logprobs and choice.logprobs.content) or [],
            _OPENAI_CUT_SHORT.get(choice.finish_reason or "", ""),
            used.tokens_in,
            used.completion_tokens or 0,
        )


def _without_refused(options: Json, complaint: str) -> Json:
    """The options, less or plainer by one that the complaint names."""
    options, complaint = dict(options), complaint.lower()
    if "top_logprobs" in complaint and options.get("top_logprobs", 0) > 5:
        options["top_logprobs"] = 5
    elif "logprob" in complaint and "logprobs" in options:
        del options["logprobs"], options["top_logprobs"]
    elif "max_completion_tokens" in complaint or "max_tokens" in complaint:
        options.pop("max_completion_tokens", None)  # unknown there, or more than the model has
    return options


class _Block(Struct):
    type: str
    text: str = ""


class _Usage(Struct):
    input_tokens: int = 0
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    output_tokens: int = 0


class _Message(Struct):
    content: list[_Block]
    stop_reason: str | None = None
    usage: _Usage | None = None


class Anthropic:
    repeats = 4

    def __init__(self, url: str, model: str, key: str, seconds: float) -> None:
        headers = {"Authorization": f"Bearer {key}", "anthropic-version": ANTHROPIC_VERSION}
        self._endpoint = Endpoint(url or ANTHROPIC_URL, "/v1/messages", key, headers, seconds)
        self._model = model
        self.name = f"{model} at {self._endpoint.host}"
        self.identity = f"anthropic {self._endpoint.identity} {model}"

    def close(self) -> None:
        self._endpoint.close()

    def ask(self, prompt: str, stop: threading.Event) -> Answer:
        hide = self._endpoint.without_key
        # No temperature: this version of the API has none, and always samples.
        messages = [{"role": "user", "content": hide(prompt)}]
        body = {"model": self._model, "max_tokens": OUTPUT_TOKENS, "messages": messages}
        reply = self._endpoint.post(body, _Message, stop)
        used = reply.usage or _Usage()
        cached = (used.cache_creation_input_tokens or 0) + (used.cache_read_input_tokens or 0)
        self._endpoint.require_whole(prompt, used.input_tokens + cached)
        return Answer(
            hide("".join(block.text for block in reply.content if block.type == "text")),
            cut_short=_ANTHROPIC_CUT_SHORT.get(reply.stop_reason or "", ""),
            tokens_in=used.input_tokens + cached,
            tokens_out=used.output_tokens,
        )

    def go_on(self, prompt: str, begun: str, stop: threading.Event) -> None:
        return None
