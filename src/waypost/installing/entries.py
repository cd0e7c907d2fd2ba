"""The things that Waypost puts into a host's files. Each can be found, added and taken out."""

from dataclasses import dataclass
from typing import Any

from waypost.installing import program
from waypost.installing.config import Config
from waypost.installing.json_text import Keys
from waypost.util.errors import Json


@dataclass
class Server:
    section: str
    value: Json

    def programs(self, config: Config) -> list[list[str]]:
        """The program of each such entry of ours that the file holds."""
        entry = config.get((self.section, program.NAME))
        if not isinstance(entry, dict):
            return []
        words = [*_as_list(entry.get("command")), *_as_list(entry.get("args"))]
        words = [str(word) for word in words]
        call = words[: words.index("mcp")] if "mcp" in words else []
        return [call] if program.is_ours(call) else []

    def add(self, config: Config) -> None:
        keys = (self.section, program.NAME)
        if not (found := self.programs(config)):
            if config.get(keys) is not None:
                config.remove(keys)
            config.put(keys, self.value)
            return
        # What the user added or turned off in our entry is theirs: only the call is renewed.
        old = config.get(keys)
        flags = [*_as_list(old.get("command")), *_as_list(old.get("args"))][len(found[0]) + 1 :]
        for key, value in self.value.items():
            if key in ("command", "args"):
                config.put((*keys, key), value + flags if isinstance(value, list) else value)
            elif isinstance(value, list):
                had = _as_list(old.get(key))
                config.put((*keys, key), had + [one for one in value if one not in had])
            elif key not in old:
                config.put((*keys, key), value)

    def remove(self, config: Config) -> None:
        if self.programs(config):
            config.remove((self.section, program.NAME))


@dataclass
class Hooks:
    handlers: dict[str, Json]
    """By event."""
    grouped: bool = True
    """Whether an event lists groups of handlers. Cursor's list the handlers themselves."""

    def programs(self, config: Config) -> list[list[str]]:
        return [program.in_hook_line(handler["command"]) for _, handler in self.found(config)]

    def found(self, config: Config) -> list[tuple[Keys, Json]]:
        """Our handlers and their places, under any event."""
        places: list[tuple[Keys, Any]] = []
        for event, items in (config.get(("hooks",), dict) or {}).items():
            for index, item in enumerate(items if isinstance(items, list) else []):
                places.append((("hooks", event, index), item))
                inner = item.get("hooks") if isinstance(item, dict) else None
                for position, handler in enumerate(inner if isinstance(inner, list) else []):
                    places.append((("hooks", event, index, "hooks", position), handler))
        return [
            (keys, handler)
            for keys, handler in places
            if isinstance(handler, dict) and program.in_hook_line(handler.get("command"))
        ]

    def add(self, config: Config) -> None:
        if not self.grouped and config.get(("version",)) is None:
            config.put(("version",), 1)
        first = {keys[1]: keys for keys, _ in reversed(self.found(config))}
        for keys, _ in reversed(self.found(config)):
            if keys[1] not in self.handlers or keys != first[keys[1]]:
                _remove_handler(config, keys)
        for event, handler in self.handlers.items():
            if event in first:  # in place, since Codex ties its review to a hook's position
                for key, value in handler.items():
                    config.put((*first[event], key), value)
            else:
                end = len(config.get(("hooks", event), list) or [])
                config.put(("hooks", event, end), {"hooks": [handler]} if self.grouped else handler)

    def remove(self, config: Config) -> None:
        found = self.found(config)
        for keys, _ in reversed(found):
            _remove_handler(config, keys)
        if found and not self.grouped and config.value == {"version": 1}:
            config.remove(("version",))


@dataclass
class WholeFile:
    text: str
    shared: bool = False
    """Whether other hosts read it too, so that it is no sign of this one."""

    def matches(self, data: bytes | None) -> bool:
        # Git may check it out with Windows' line ends.
        return data is not None and data.replace(b"\r\n", b"\n") == self.text.encode()


Setting = Server | Hooks


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _remove_handler(config: Config, keys: Keys) -> None:
    group = config.value["hooks"][keys[1]][keys[2]]
    config.remove(keys if len(keys) > 3 and len(group["hooks"]) > 1 else keys[:3])
