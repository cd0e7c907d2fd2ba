"""Reading the file of ``task add --from``, however loosely it is written."""

import re

from waypost.formats.spelling import as_bool, fold_key
from waypost.formats.strict_json import read_json
from waypost.operations.operation import build
from waypost.operations.planning import Add
from waypost.plan import tasks
from waypost.util.errors import WaypostError, usage

_LISTS = (
    "accept",
    "after",
    "paths",
    "protect",
    "rests_on",
    "needs",
    "needs_artifact",
    "require_evidence",
)
_WHOLE = r"\s*([-+]?\d{1,20})(?:\.0*)?\s*"


def read(path: str) -> list[tasks.TaskFields]:
    entries = read_json(path)
    example = (
        'Write it like: [{"title": "Parse", "id": "parse", "check": "make test", "after": []}]'
    )
    if not isinstance(entries, list) or not entries:
        raise WaypostError("bad_file", f"{path} does not hold a list of tasks.", example)
    fields = []
    for number, entry in enumerate(entries, 1):
        try:
            fields.append(_read_entry(entry))
        except WaypostError as error:
            code, hint = (
                ("bad_file", example) if error.code == "usage" else (error.code, error.hint)
            )
            message = f"{path}, task {number}: {error.message} Nothing was added."
            raise WaypostError(code, message, hint) from None
    return fields


def _read_entry(entry: object) -> tasks.TaskFields:
    if not isinstance(entry, dict):
        raise usage("It is not an object.")
    fields = {fold_key(key): value for key, value in entry.items() if value is not None}
    if len(fields) < sum(value is not None for value in entry.values()):
        raise usage("It has one key twice, in different spellings.")
    for name, value in fields.items():
        if name in _LISTS:
            fields[name] = [
                _as_text(item) for item in (value if isinstance(value, list) else [value])
            ]
        elif name == "covers":
            fields[name] = list(map(_as_whole, value if isinstance(value, list) else [value]))
        elif name in ("id", "parent", "replaces", "timeout"):
            fields[name] = _as_text(value)
        elif name == "one_way" and as_bool(value) is not None:
            fields[name] = as_bool(value)
        elif name == "scrutiny" and isinstance(value, str):
            fields[name] = value.strip().lower()
        elif name in ("priority", "rollout"):
            fields[name] = _as_whole(value)
    task = build(Add, fields)
    assert isinstance(task, Add)
    if task.from_:
        raise usage("It cannot itself have a `from`.")
    if not task.title.strip():
        raise usage("It has no title.")
    return task.fields()


def _as_whole(value: object) -> object:
    return int(whole[1]) if (whole := re.fullmatch(_WHOLE, str(value))) else value


def _as_text(value: object) -> object:
    if type(value) is float and value.is_integer():
        value = int(value)
    return str(value).strip() if type(value) in (int, float, str) else value
