"""The model, extra arguments and browser tool of each role."""

import shlex
from typing import get_args

import msgspec

from waypost.records.runs import Role
from waypost.util.errors import usage
from waypost.util.masking import mask
from waypost.util.text import line

_ROLES = get_args(Role)
_EVERY_ROLE = ""


class Tuning(msgspec.Struct):
    """The values of ``--model``, ``--agent-arg`` and ``--browser``, as they were typed."""

    models: list[str] = []
    arguments: list[str] = []
    browser: bool = False


class ByRole:
    """The blind reviewer is treated as a reviewer, unless something is said of it."""

    def __init__(self, tuning: Tuning) -> None:
        self.tuning = tuning
        self._models: dict[str, str] = {}
        for value in tuning.models:
            role, model = _model(value)
            if self._models.setdefault(role, model) != model:
                whom = f"the {role}" if role else "every role"
                raise usage(f"--model names two models for {whom}.", "Keep one of them.")
        self._arguments = [_argument(value) for value in tuning.arguments]

    def model(self, role: Role) -> str:
        names = (role, role.removeprefix("blind-"), _EVERY_ROLE)
        return next((self._models[name] for name in names if name in self._models), "")

    def arguments(self, role: Role) -> list[str]:
        has_own = any(whose == role for whose, _ in self._arguments)
        names = (_EVERY_ROLE, role if has_own else role.removeprefix("blind-"))
        return [argument for whose, argument in self._arguments if whose in names]

    def flags(self, role: Role) -> list[str]:
        """The model and the extra arguments, in the spelling that all four hosts share."""
        model = self.model(role)
        return [*(["--model", model] if model else []), *self.arguments(role)]

    def browses(self, role: Role) -> bool:
        return self.tuning.browser and role in ("worker", "reviewer")

    def describe(self, command: str, rights: str) -> str:
        parts = [f"{command} ({rights})"]
        if self.tuning.models:
            parts.append(f"model {', '.join(self.tuning.models)}")
        if self.tuning.arguments:
            added = line(mask(shlex.join(self.tuning.arguments)), 400)
            parts.append(f"your arguments, which may change its rights: {added}")
        if self.tuning.browser:
            parts.append("a browser for workers and reviewers")
        return "; ".join(parts)


def _model(value: str) -> tuple[str, str]:
    role, equals, model = (part.strip() for part in value.rpartition("="))
    if equals and role not in _ROLES:
        raise _no_such_role("--model", role)
    if not model or model.startswith("-") or not model.isprintable():
        message = f"--model '{line(value, 100)}' does not name a model."
        raise usage(message, "Write --model NAME, or --model ROLE=NAME.")
    return role, model


def _argument(value: str) -> tuple[str, str]:
    role, equals, argument = value.partition("=")
    if equals and role in _ROLES:
        return role, argument
    # Hosts take arguments such as key=value, but word=--flag can only be a mistyped role.
    if equals and argument.startswith("--") and role[:1].isalpha():
        raise _no_such_role("--agent-arg", role)
    return _EVERY_ROLE, value


def _no_such_role(flag: str, role: str) -> Exception:
    message = f"{flag}: there is no role named '{line(role, 100)}'."
    return usage(message, f"The roles are {', '.join(_ROLES)}.")
