"""Finding secrets: to mask them in text, refuse them in commands and keep them out of commits."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from waypost.util.errors import WaypostError

MASK = "[masked]"

_NAME = (
    r"(?i:password|passwd|passphrase|secret|token|(?:api|access|secret|private)[_-]?key"
    r"|secret_key_base|(?-i:_PASS|_PWD))"
)
_VALUE = r"[A-Za-z0-9_+/=~!@#%^*.-]"
_NOT_A_WORD = rf"(?={_VALUE}{{0,200}}[0-9])(?={_VALUE}{{0,200}}[A-Za-z])"
# A word also starts after a colour code or an escape in JSON, but never inside that escape.
_START = r"(?:(?<![A-Za-z0-9-])(?!(?<=\\)[nr])|(?<=\\[nrt])|(?<=[\[;]\dm)|(?<=[\[;]\d\dm))"
_QUOTE = r"\\{0,7}[\"']"
# What a password is hashed or a token made with, which is what prose tends to put after the word.
_METHOD = (
    r"(?i:argon2|[bs]crypt|yescrypt|pbkdf2|sha-?\d|blake\d|hmac|aes-?\d|rsa-?\d|chacha20|ed25519"
    r"|[hre]s(?:256|384|512)|base(?:32|58|64)|oauth2|uuid-?v?\d|utf-?8)"
    rf"[A-Za-z0-9_.-]{{0,12}}+(?!{_VALUE})"
)
# In a sentence, a word or two with a number is a term such as "bcrypt12" or "10-minute".
_IN_SENTENCE = (
    r"(?<=[A-Za-z] )(?i:password|secret|token|passphrase): "
    rf"(?:[a-z]{{1,16}}-?\d{{1,4}}[a-z]{{0,3}}|\d{{1,4}}-?[a-z-]{{1,16}})[.!]?(?!{_VALUE})"
)
_JSON_NUMBER = r"-?[\d.]++[eE][-+]?\d++[\s,}]"
# A key that was cut off ends with its string, so that JSON stays JSON. Its lines may also be
# strings of their own, in a list or in source code.
_KEY_TEXT = (
    r'(?!-----END )[^"\\]|\\++[^"\\]'
    r'|\\*+"[\s,+]*+\\*+"(?=-----END |[A-Za-z0-9+/=]++(?:\\++n)?\\*+"(?!\s*:))'
)

# Each pattern follows the lower-case words that a text must hold for it to match. Most text holds
# none, and then nothing is compiled. Group 1 is context, and is kept.
_KEYS = [
    (
        ("private key",),
        r"()-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,9}-----"
        rf"(?:{_KEY_TEXT})++(?:-----END [A-Z ]{{0,20}}PRIVATE KEY[A-Z ]{{0,9}}-----)?",
    ),
    (("sk-",), rf"(){_START}sk-(?:ant-|proj-|{_NOT_A_WORD})[A-Za-z0-9_-]{{16,}}"),
    (("k_live_", "k_test_"), rf"(){_START}[sr]k_(?:live|test)_[A-Za-z0-9]{{16,}}"),
    (("ghp_", "gho_", "ghu_", "ghs_", "ghr_"), r"()gh[pousr]_[A-Za-z0-9]{20,}"),
    (("github_pat_", "glpat-", "pypi-ag"), r"()(?:github_pat_|glpat-|pypi-Ag)[A-Za-z0-9_-]{20,}"),
    (("hf_", "npm_"), rf"(){_START}(?:hf|npm)_[A-Za-z0-9]{{30,}}"),
    (("xox",), r"()xox[abeprs]-[A-Za-z0-9-]{10,}"),
    (("akia", "asia"), rf"(){_START}(?:AKIA|ASIA)[A-Z0-9]{{16}}\b"),
    (("aiza",), r"()AIza[A-Za-z0-9_-]{30,}"),
    (("eyj",), rf"(){_START}(?<!_)eyJ[\w-]{{8,}}+\.eyJ[\w-]{{8,}}+\.[\w-]{{8,}}"),
]
# These go by the words around a value, which source code and its tests are full of.
_CONTEXTS = [
    (("bearer ",), rf"((?i:bearer) ){_NOT_A_WORD}{_VALUE}{{16,}}"),
    (("basic ",), r"((?i:authorization: basic) )[A-Za-z0-9+/=]{12,}"),
    (
        ("://",),
        # A variable, a placeholder or the user's own name is no password.
        r"(://([^\s:/@\"'\\]{0,100}):)(?![$%<{\[*]|(?:\2|pass|password|test)@)"
        r"[^\s/@\"'\\]{3,200}(?=@)",
    ),
    (
        ("passw", "passph", "_pass", "_pwd", "secret", "token", "key"),
        # A short word after a bare colon is part of a name, as in "test:token:e2e".
        rf"(?!{_IN_SENTENCE})"
        rf"({_NAME}(?!:[\w-]{{1,15}}+(?!{_VALUE}))(?:{_QUOTE})?[ \t]?[=:][ \t]?(?:{_QUOTE})?)"
        rf"(?![/.~]|{_JSON_NUMBER}|{_METHOD}|{_VALUE}{{7,200}}+[(\[])"
        rf"{_NOT_A_WORD}{_VALUE}{{7,}}",
    ),
]

_SIGNS = [word for words, _ in _KEYS + _CONTEXTS for word in words]

_SECRET_WORDS = {"KEY", "APIKEY", "PASS", "PWD", "PASSWD", "PASSPHRASE", "CREDENTIALS", "WEBHOOK"}
_SECRET_ENDINGS = ("TOKEN", "SECRET", "PASSWORD")
# A variable with one of these in its name says something about a secret, and holds none.
_ABOUT_WORDS = {"ID", "NAME", "FILE", "PATH", "DIR", "TYPE", "ALGORITHM", "PUBLIC", "CONFIG"}


def may_hold_secret(text: str, known: Sequence[str]) -> bool:
    """A quick test, which also holds for JSON: if not, no string in it needs masking."""
    return any(map(text.lower().__contains__, _SIGNS)) or any(map(text.__contains__, known))


def mask(text: str, known: Sequence[str] | None = None) -> str:
    """``known`` are the environment's secrets. A caller with many texts looks them up once."""
    for secret in secrets_in(os.environ) if known is None else known:
        text = text.replace(secret, MASK)
    for pattern in _candidates(text, _KEYS + _CONTEXTS):
        text = re.sub(pattern, rf"\g<1>{MASK}", text)
    return text


def keys_in(text: str, known: Sequence[str]) -> set[str]:
    """The values that are surely secrets, wherever they stand."""
    shaped = (re.finditer(pattern, text) for pattern in _candidates(text, _KEYS))
    return {found[0] for matches in shaped for found in matches} | {
        secret for secret in known if secret in text
    }


def _candidates(text: str, patterns: Sequence[tuple[tuple[str, ...], str]]) -> Iterator[str]:
    lowered = text.lower()
    return (pattern for words, pattern in patterns if any(map(lowered.__contains__, words)))


def secrets_in(environment: Mapping[str, str]) -> list[str]:
    """The values that an environment itself names as secret, the longest first."""
    named = [environment[name] for name in environment if _names_a_secret(name)]
    named += _passwords_in(environment.get("WAYPOST_DATABASE_URL", ""))
    values = {value for value in named if _is_distinctive(value)}
    in_json = {value.replace("\\", "\\\\").replace('"', '\\"') for value in values}
    return sorted(values | in_json, key=len, reverse=True)


@cache
def _names_a_secret(name: str) -> bool:
    words = name.upper().split("_")
    if words[-1].endswith(_SECRET_ENDINGS) or (words[-1] == "KEY" and "PUBLIC" not in words):
        return True
    named = any(word in _SECRET_WORDS or word.endswith(_SECRET_ENDINGS) for word in words)
    return named and name != "PWD" and _ABOUT_WORDS.isdisjoint(words)


def _is_distinctive(value: str) -> bool:
    """Masking a path, or a word such as "postgres", would garble text and hide nothing."""
    is_mixed = any(map(str.isdigit, value)) and any(map(str.isalpha, value))
    return len(value) >= (8 if is_mixed else 12) and not value.startswith("/")


def _passwords_in(url: str) -> list[str]:
    """A database's password, as written and as meant, after the URL itself."""
    found = re.search(r"://[^:/@]*:([^@]+)@|password *= *'?([^&' ]+)", url)
    if not found:
        return []
    from urllib.parse import unquote

    password = found[1] or found[2]
    return [url, password, unquote(password)]


def refuse_secrets(what: str, command: str) -> None:
    """A masked command would no longer run, so one that holds a secret is not taken at all."""
    if mask(command) != command:
        raise WaypostError(
            "secret_in_command",
            f"{what} seems to hold a secret: {mask(command)[:200]}",
            "Put the value in an environment variable and write $NAME in the command.",
        )
