"""Which files are tests, fixtures and their configuration, and how those have changed.

Some files hold both code and tests. Of those, only the part that tests counts.
"""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from functools import cached_property

from waypost.checks.fingerprint import Manifest, differences
from waypost.util import files, git

_TESTS = re.compile(
    r"(?:^|/)(?:[Tt]ests?|__tests__|spec|e2e|test[-_]?data|goldens?|(?:__)?(?:fixtures|snapshots)(?:__)?)/"
    r"|\.(?:test|spec|approved)\.\w+$|\.(?:snap|golden|expected|t)$"
    r"|(?:^|/)(?:tests?(?:[_-][^/]*)?|[^/]*[_-](?:tests?|spec))"
    r"\.(?:py|[cm]?[jt]sx?|go|rs|rb|sh|bats|cc?|cpp|exs|php|pl|lua)$"
)
# Merely adding one of these can change what the tests that are there do.
_CONFIGURATION = re.compile(
    r"(?:^|/)(?:conftest\.py|sitecustomize\.py|\.?(?:pytest|tox|mypy|ruff)\.(?:ini|toml)|noxfile\.py"
    r"|setup\.cfg|\.coveragerc|\.flake8|(?i:(?:gnu)?makefile|justfile|taskfile\.yml)|__mocks__/.*"
    r"|(?:jest|vitest|playwright|eslint)\.(?:config|setup|workspace)\.\w+|setupTests\.\w+"
    r"|\.(?:mocharc|eslintrc|eslintignore|golangci|rspec|pre-commit-config)[.\w]*|phpunit\.xml[.\w]*)$"
)
_SCRIPT = re.compile(
    r"(?:\w+=\S* +)*(?:(?:(?:ba|z)?sh|\S*python[\d.]*|node|ruby|perl) +)?([\w./-]+)"
)
_RUST_TESTS = re.compile(
    r"(?ms)^#\[cfg\(test\)\]\s*(?:#\[[^\n]*\]\s*)*(?:pub\S* )?mod \w+\s*"
    r"(?:;|\{[^\n]*\}\s*?$|\{.*?^\})\s*"
)
_IN_PACKAGE = ("scripts", "jest", "mocha", "ava", "tap", "nyc", "c8", "eslintConfig")
_PACKAGING = ("poetry", "uv", "hatch", "pdm", "flit", "maturin", "setuptools", "setuptools_scm")
_NO_TEST_LINE = re.compile(r"\s*(?:#[^\[]|//|(?:import|from|use|package|mod) |.*\brequire\(|\W*$)")
_EXAMPLE = re.compile(r"(?m)^[ \t]*>>> .*(?:\n(?![ \t]*(?:>>>|\"{3}|'{3}|`{3}))[ \t]*\S.*)*")
_WORD = re.compile(r"[^\W_]+")


def is_test_file(path: str) -> bool:
    return bool(_TESTS.search(path) or _CONFIGURATION.search(path))


class _Rust:
    @staticmethod
    def tests(text: str) -> str:
        return "\n".join(found[0].strip() for found in _RUST_TESTS.finditer(text))

    @staticmethod
    def with_tests(text: str, other: str) -> str:
        return f"{_RUST_TESTS.sub('', text)}\n{_Rust.tests(other)}\n"


class _Package:
    @staticmethod
    def tests(text: str) -> str:
        settings = json.loads(text.lstrip("\ufeff") or "{}")
        own = {key: settings[key] for key in _IN_PACKAGE if key in settings}
        return json.dumps(own, indent=1, sort_keys=True) if own else ""

    @staticmethod
    def with_tests(text: str, other: str) -> str:
        settings = json.loads(text.lstrip("\ufeff"))
        kept = {key: settings[key] for key in settings if key not in _IN_PACKAGE}
        return json.dumps(kept | json.loads(_Package.tests(other) or "{}"), indent=2) + "\n"


class _Pyproject:
    @staticmethod
    def tools(text: str) -> dict[str, object]:
        import tomllib

        found = tomllib.loads(text.lstrip("\ufeff")).get("tool", {})
        return {name: found[name] for name in found if name not in _PACKAGING}

    @staticmethod
    def tests(text: str) -> str:
        own = _Pyproject.tools(text)
        return json.dumps(own, indent=1, sort_keys=True, default=str) if own else ""

    @staticmethod
    def with_tests(text: str, other: str) -> str:
        import tomllib

        import tomlkit

        settings, own = tomllib.loads(text.lstrip("\ufeff")), _Pyproject.tools(text)
        kept = {name: tool for name, tool in settings.get("tool", {}).items() if name not in own}
        return tomlkit.dumps(settings | {"tool": kept | _Pyproject.tools(other)})


Mixed = type[_Rust | _Package | _Pyproject]


def _mixed(path: str) -> Mixed | None:
    named: dict[str, Mixed] = {"package.json": _Package, "pyproject.toml": _Pyproject}
    return _Rust if path.endswith(".rs") else named.get(os.path.basename(path))


class TestChanges:
    """From the files ``old``, which ``commit`` holds, to those on disk.

    The scripts that ``commands`` consist of count as tests, and so do the files in ``named``.
    """

    def __init__(
        self,
        root: str,
        commit: str,
        old: Manifest,
        new: Manifest,
        commands: Iterable[str],
        named: Iterable[str] = (),
    ) -> None:
        self._root, self._commit, self._old, self._new = root, commit, old, new
        own = {*(_scripts(commands) & old.keys()), *named}
        changed = differences(old, new)
        self.whole = [path for path in changed if path in own or is_test_file(path)]
        others = sorted(set(changed).difference(self.whole)) if commit else []
        self.partly = {
            path: kind for path in others if (kind := _mixed(path)) and self._differs(path, kind)
        }

    def __bool__(self) -> bool:
        return bool(self.whole or self.partly)

    @cached_property
    def edited(self) -> bool:
        """Whether more has happened than that files of tests were added."""
        return any(path in self._old or _CONFIGURATION.search(path) for path in self.whole) or any(
            kind is not _Rust or kind.tests(self._old_text(path))
            for path, kind in self.partly.items()
        )

    def describe(self) -> list[str]:
        def how(path: str) -> str:
            return (
                "added" if path not in self._old else "changed" if path in self._new else "deleted"
            )

        return [f"{path} ({how(path)})" for path in sorted([*self.whole, *self.partly])]

    def loses_lines(self, names: Iterable[str] = ()) -> bool:
        """Whether any line of a test is nowhere to be found now, apart from these tests' names."""
        if not self._commit:
            return self.edited
        ignored = {word.lower() for name in names for word in _WORD.findall(name)}
        then, now = (self._lines(read, ignored) for read in (self._old_text, self._new_text))
        return bool(then - now)

    def with_lost_examples(self, among: Container[str] | None) -> list[str]:
        """The files that held a doctest which is now nowhere. None stands for all files."""
        changed = differences(self._old, self._new) if self._commit else []
        paths = [
            path
            for path in changed
            if path not in self.whole and (among is None or path in among)
            if path.endswith((".py", ".rst", ".txt", ".md"))
        ]
        now = {example for path in paths for example in _examples(self._new_text(path))}
        return [path for path in paths if not now.issuperset(_examples(self._old_text(path)))]

    def spliced(self, old_tests: bool) -> Iterator[tuple[str, bytes]]:
        """Each file of both kinds: with its old tests and new code, or the other way round."""
        for path, kind in self.partly.items():
            old, new = self._old_text(path), self._new_text(path)
            if code := new if old_tests else old:
                text = kind.with_tests(code, old if old_tests else new)
                yield path, text.encode(errors="surrogateescape")

    def _lines(self, read: Callable[[str], str], ignored: set[str]) -> Counter[tuple[str, ...]]:
        texts = [
            *map(read, self.whole),
            *(kind.tests(read(path)) for path, kind in self.partly.items()),
        ]
        rows = (row for text in texts for row in text.splitlines() if not _NO_TEST_LINE.match(row))
        kept = (
            tuple(word for word in _WORD.findall(row.lower()) if word not in ignored)
            for row in rows
        )
        return Counter(filter(None, kept))

    def _differs(self, path: str, kind: Mixed) -> bool:
        try:
            return kind.tests(self._old_text(path)) != kind.tests(self._new_text(path))
        except (ValueError, TypeError, AttributeError):  # no runner can read it either
            return False

    def _old_text(self, path: str) -> str:
        if path not in self._old:
            return ""
        return git.ask(self._root, "cat-file", "blob", self._old[path].partition(" ")[2]) or ""

    def _new_text(self, path: str) -> str:
        return files.read_text(os.path.join(self._root, path)) if path in self._new else ""


def _examples(text: str) -> list[str]:
    return [" ".join(found.split()).rstrip("\"' ") for found in _EXAMPLE.findall(text)]


def _scripts(commands: Iterable[str]) -> set[str]:
    """Those whose exit code decides. One whose output is piped on is what is being tested."""
    parts = (part for command in commands for part in re.split(r"&&|\|\||[;\n]", command))
    found = (_SCRIPT.match(part.rpartition("|")[2].strip(" (")) for part in parts)
    return {os.path.normpath(script[1]) for script in found if script}
