"""OpenAI's Chat Completions, and the many servers that speak it."""

import threading
from typing import Annotated

from msgspec import Meta, Struct

from waypost.judge.backend import OUTPUT_TOKENS, Answer, Token
from waypost.judge.endpoint import Endpoint, Rejected
from waypost.util.errors import Json

_CUT_SHORT = {
    "length": "Its answer was cut off at the limit of tokens.",
    "content_filter": "A content filter stopped its answer.",
}


class _Message(Struct):
    content: str | None = None
    refusal: str | None = None


class _Logprobs(Struct):
    content: list[Token] | None = None


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]
    usage: _Usage | None = None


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
        answer.text = "".join(one.token for one in answer.tokens)
        return answer

    def _complete(
        self, turns: list[tuple[str, str]], options: Json, stop: threading.Event
    ) -> Answer:
        hide = self._endpoint.without_key
        messages = [{"role": role, "content": hide(text)} for role, text in turns]
        body = {"model": self._model, "messages": messages, **options}
        reply = self._endpoint.post(body, _Completion, stop)
        choice, used = reply.choices[0], reply.usage or _Usage()
        return Answer(
            hide(choice.message.content or choice.message.refusal or ""),
            (choice.logprobs and choice.logprobs.content) or [],
            _CUT_SHORT.get(choice.finish_reason or "", ""),
            used.prompt_tokens or 0,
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
