"""The words of an exported Markdown ledger, and text spelled so that it stays text there."""

import re
import sys

from waypost.records.memory import NoteKind

MARK = "<!-- waypost export 1 -->"
NOTE_HEADINGS: dict[NoteKind, str] = {
    "decision": "Decisions",
    "constraint": "Constraints",
    "assumption": "Assumptions",
    "dead-end": "Dead ends",
    "finding": "Findings",
    "question": "Questions",
    "lesson": "Lessons",
}

# What an editor or a terminal would drop or act on, and what could begin a tag or an entity.
_UNSEEN = r"\x00-\x1f\x7f-\xa0\u200b\u2028-\u202e\u2066-\u2069\ufeff"
_AS_ENTITY = rf"[{_UNSEEN}<]|&(?=#?\w+;)|^\s|\s\Z|^[\[>]|^[^\w\x00-\x7f]"
_PUNCTUATION = r"[\\`*\[\]~|$]|(?<![^\W_])_|_(?![^\W_])|^[-+#=:]|#\Z"
_SPECIAL = re.compile(rf"({_AS_ENTITY})|{_PUNCTUATION}")
_NUMBERED = re.compile(r"^(\d++)([.)、])")
_SPELLED = re.compile(r"\\([!-/:-@\[-`{-~])|&#(\d{1,7});|&(lt|gt|amp);")
_NAMED = {"lt": "<", "gt": ">", "amp": "&"}
_ENTITIES = {char: f"&{name};" for name, char in _NAMED.items()}
_NOT_CODE = re.compile(rf"[{_UNSEEN}`]|<!--|^\s|\s\Z")


def escape(text: str) -> str:
    """One line, which ``unescape`` turns back."""
    spelled = _SPECIAL.sub(lambda found: _entity(found[1]) if found[1] else f"\\{found[0]}", text)
    return _NUMBERED.sub(lambda found: found[1] + _entity(found[2]), spelled)


def _entity(char: str) -> str:
    return _ENTITIES.get(char) or f"&#{ord(char)};"


def code(text: str) -> str:
    """A command as a code span, where one can hold it exactly."""
    return escape(text) if _NOT_CODE.search(text) else f"`{text}`"


def uncode(text: str) -> str:
    return text[1:-1] if re.fullmatch("`[^`]+`", text) else unescape(text)


def unescape(text: str) -> str:
    return _SPELLED.sub(_character, text)


def _character(found: re.Match[str]) -> str:
    if not found[2]:
        return found[1] or _NAMED[found[3]]
    number = int(found[2])
    return (
        chr(number) if 0 < number <= sys.maxunicode and not 0xD800 <= number < 0xE000 else found[0]
    )
