"""The project's optional settings, in ``.waypost/config.toml``."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from waypost.store.paths import STATE, Paths, git_tracks, publish_file
from waypost.util import files
from waypost.util.errors import WaypostError
from waypost.util.files import read_user_text
from waypost.util.masking import refuse_secrets
from waypost.util.text import line

# Overrides the file. A loop sets it for its agents, whose checks must not follow their own edits.
WRAPPER_VARIABLE = "WAYPOST_CHECK_WRAPPER"
RUNNABLE = ("check_wrapper", "browser_command")
# Quoted and escaped text, which a shell takes as it stands.
_LITERAL = r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\."""


class Config(msgspec.Struct, frozen=True):
    check_wrapper: str = ""
    """The start of a shell command, to which ``sh -c COMMAND`` is added."""
    browser_command: str = ""
    """The MCP server that ``--browser`` gives to agents."""
    workspace: str = ""
    """The workspace that a clone joins, in the database that it is given."""


_pinned: dict[str, Config] = {}
_pinned_tracked: dict[str, dict[str, str]] = {}


def of(paths: Paths) -> Config:
    return _pinned.get(paths.local) or _read(paths)


def pin(paths: Paths) -> Config:
    """From now on this process sees these settings, in every worktree of the workspace."""
    _pinned[paths.local] = _read(paths)
    _pinned_tracked[paths.local] = _tracked(paths, _pinned[paths.local])
    return _pinned[paths.local]


@contextmanager
def held(paths: Paths) -> Iterator[None]:
    """The same for a while, so that a checkout of an older commit does not bring its own."""
    is_pinned = paths.local in _pinned
    if not is_pinned:
        pin(paths)
    try:
        yield
    finally:
        if not is_pinned:
            _pinned.pop(paths.local, None)


def carry_over(old: str, new: str) -> None:
    """Keep what was pinned when ``local`` moves."""
    if old in _pinned:
        _pinned[new], _pinned_tracked[new] = _pinned[old], _pinned_tracked[old]


def tracked_settings(paths: Paths) -> dict[str, str]:
    """Those in force that come from a file which git tracks, and so may be anyone's."""
    return _pinned_tracked[paths.local] if paths.local in _pinned else _tracked(paths, _read(paths))


def _tracked(paths: Paths, config: Config) -> dict[str, str]:
    values = {name: value for name in RUNNABLE if (value := getattr(config, name))}
    if WRAPPER_VARIABLE in os.environ:
        values.pop("check_wrapper", None)
    if not values:
        return {}

    return values if git_tracks(paths.config_root(), "config.toml") else {}


def handed_down(local: str) -> dict[str, str]:
    """The variables that hold a child process to the wrapper that this one has pinned."""
    pinned = _pinned.get(local)
    return {WRAPPER_VARIABLE: pinned.check_wrapper} if pinned else {}


def workspace_name(paths: Paths) -> str:
    return _from_file(paths).workspace


def set_workspace_name(paths: Paths, name: str) -> None:
    """The rest of the file stays as it is."""
    if workspace_name(paths) == name:
        return
    import tomlkit

    path = os.path.join(paths.config_root() or paths.root, STATE, "config.toml")
    is_blank = not files.read_text(path).strip("\ufeff \t\r\n")
    settings = tomlkit.parse("" if is_blank else read_user_text(path))
    settings["workspace"] = name
    os.makedirs(os.path.dirname(path), exist_ok=True)
    publish_file(paths, path, [tomlkit.dumps(settings).encode()])


def _read(paths: Paths) -> Config:
    config = _from_file(paths)
    if (wrapper := os.environ.get(WRAPPER_VARIABLE)) is None:
        return config
    if fault := _fault("check_wrapper", wrapper):
        raise WaypostError("bad_config", f"{WRAPPER_VARIABLE}: {fault[0]}.", fault[1])
    return msgspec.structs.replace(config, check_wrapper=wrapper.strip())


def _from_file(paths: Paths) -> Config:
    root = paths.config_root()
    return _parse(os.path.join(root, STATE, "config.toml")) if root else Config()


def _parse(path: str) -> Config:
    import tomllib

    try:
        text = read_user_text(path)
        values = tomllib.loads(text)
    except WaypostError as error:
        if error.code == "empty_file":
            return Config()
        raise
    except (ValueError, RecursionError) as error:
        message = f"{path} is not valid TOML: {line(str(error), 200)}."
        hint = 'A setting is written: name = "text"'
        if "\xa0" in re.sub(_LITERAL, "_", text):
            hint = "It holds a no-break space. Type a plain space in its place."
        raise WaypostError("bad_config", message, hint) from None
    for key, value in values.items():
        if fault := _fault(key, value):
            cause, hint = fault
            raise WaypostError("bad_config", f"{_where(path, text, key)}: {cause}.", hint)
        refuse_secrets(f"{_where(path, text, key)}: {key}", value)
    return Config(**{key: value.strip() for key, value in values.items()})


def _fault(key: str, value: object) -> tuple[str, str] | None:
    if key not in Config.__struct_fields__:
        known = ", ".join(Config.__struct_fields__)
        return f"there is no setting {line(key, 80)!r}", f"The settings are {known}."
    if not isinstance(value, str):
        return f"{key} must be a string", f'Write: {key} = "TEXT"'
    if "\0" in value:
        return f"{key} holds a NUL character", "Remove it."
    if "\xa0" in re.sub(_LITERAL, "_", value):
        return f"{key} holds a no-break space", "Type a plain space in its place."
    try:
        shlex.split(value)
    except ValueError:
        return f"{key} has an unclosed quote, or ends in a backslash", "Complete the command."
    # After any of these, the check would run outside the wrapper, or not at all and so pass.
    if found := re.search(r"[;&|\n]|(?<!\S)#", re.sub(_LITERAL, "_", value.strip())):
        return f"{key} must be one command, but holds {found[0]!r}", "Quote it, or use a script."
    return None


def _where(path: str, text: str, key: str) -> str:
    found = re.search(rf"""(?m)^[ \t\["']*{re.escape(key)}["' \t]*[=.\]]""", text)
    row = text.count("\n", 0, found.start()) + 1 if found else 0
    return f"{path}, line {row}" if row else path
