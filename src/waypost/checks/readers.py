"""Reading each test's result from what a command left: probes' files, JUnit XML and its output."""

import glob
import json
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress

from msgspec import Struct

from waypost.checks.results import FAILED, FLAKY, PASSED, SKIPPED, TestResults
from waypost.repo.editable import words_in
from waypost.util import files
from waypost.util.masking import mask

_BUILD_FILES = ("pom.xml", "build.gradle", "build.gradle.kts")
_MAVEN_REPORTS = "target/*-reports/TEST-*.xml"
_GRADLE_REPORTS = "build/test-results/*/TEST-*.xml"
_COLOUR = re.compile(r"\x1b\[[0-9;]*m|\x1b\(B")
_WAS_CUT = re.compile(r"\n\[[\d,]+ bytes left out\]\n")

_CARGO = re.compile(
    r"^ *(?:Running (?P<unit>unittests )?(?P<source>\S+) \(.*?(?P<program>[^/\\]+)-\w+(?:\.exe)?\)"
    r"|Doc-tests (?P<crate>\S+)"
    r"|running (?P<planned>\d+) tests?"
    r"|test result: \w+\. (?P<passed>\d+) passed; (?P<failed>\d+) failed; "
    r"(?P<ignored>\d+) ignored.*"
    r"|test (?P<name>.+) \.\.\. (?P<outcome>ok|FAILED|ignored)(?:, .*)?)$",
    re.MULTILINE,
)
_CARGO_OUTCOMES = {"ok": PASSED, "FAILED": FAILED, "ignored": SKIPPED}
_TAP_PLAN = re.compile(r"^1\.\.(\d+)(?: *#.*)?$", re.MULTILINE)
_TAP_TEST = re.compile(
    r"^(?P<indent> *)(?P<not>not )?ok(?: +(?P<number>\d+))?(?: +-)?"
    r"(?: +(?P<name>(?:[^#\\\n]|\\.)*))?"
    r"(?:# *(?i:(?P<directive>skip|todo))?.*)?$",
    re.MULTILINE,
)


class Run(Struct):
    """One run of one runner. A command may have several."""

    rows: list[tuple[str, str]]
    is_whole: bool = True


class Sources(Struct):
    """Where a command that has ended may have left results."""

    root: str
    command: str
    began: float
    log: str
    probed: str
    """The folder that the probes wrote to."""
    names: Collection[str]
    """The project's files."""
    junit: Sequence[str] = ()
    """The patterns of the reports that the person has named."""


def read(sources: Sources, exited_cleanly: bool) -> TestResults:
    """Each kind of source is read only if no better one tells of the same tests."""
    root, found = sources.root, TestResults()
    runs = _junit(sources, _matching(root, sources.junit))
    if not runs:
        output = _COLOUR.sub("", files.read_text(sources.log)).replace("\r\n", "\n")
        output = "" if _WAS_CUT.search(output) else output
        of_gradle = _junit(sources, gradle_reports(root, sources.names))
        found.from_gradle = bool(of_gradle)
        runs = [*_probed(sources.probed), *of_gradle, *_cargo(output)]
        runs += _junit(sources, _reports(root, sources.names, _MAVEN_REPORTS))
        named = (word for word in words_in(sources.command) if word.endswith(".xml"))
        runs = runs or _junit(sources, _matching(root, map(glob.escape, named))) or _tap(output)
    for run in runs:
        found.ended_early |= not run.is_whole
        for name, outcome in _named(run.rows, root):
            if found.outcomes.get(name) == FAILED:  # and the command ran it again
                outcome = FLAKY if outcome == PASSED and exited_cleanly else FAILED
            elif name in found.outcomes and outcome not in (PASSED, FAILED):
                continue  # what one run leaves out, another may have run
            found.outcomes[name] = outcome
    return found


def _named(rows: list[tuple[str, str]], root: str) -> Iterator[tuple[str, str]]:
    """Names that are safe to store, the same in every checkout, and each of one test."""
    seen: Counter[str] = Counter()
    for (_, outcome), name in zip(rows, _cleaned([name for name, _ in rows], root), strict=True):
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} #{seen[name]}", outcome


def _cleaned(names: list[str], root: str) -> list[str]:
    plain = [" ".join(name.replace("\0", "").split()) or "unnamed" for name in names]
    text = "\n".join(plain).replace(root, ".").encode(errors="replace").decode()
    if mask(text) == text:  # one search, for however many tests
        return text.split("\n") if names else []
    return list(map(mask, text.split("\n")))


def _probed(folder: str) -> Iterator[Run]:
    for name in files.names_in(folder):
        with suppress(ValueError, TypeError):
            lines = files.read_text(os.path.join(folder, name)).split("\n")[:-1]
            rows = [
                (str(test), str(outcome)) for test, outcome in json.loads(f"[{','.join(lines)}]")
            ]
            yield Run([row for row in rows if row[0]], ("", "finished") in rows[-1:])


def gradle_reports(root: str, names: Collection[str]) -> list[str]:
    return _reports(root, names, _GRADLE_REPORTS)


def _reports(root: str, names: Collection[str], pattern: str) -> list[str]:
    modules = {os.path.dirname(name) for name in names if name.endswith(_BUILD_FILES)}
    if modules:  # a module of Gradle's needs no file of its own
        modules |= {name.partition("/src/test/")[0] for name in names if "/src/test/" in name}
    return _matching(root, (os.path.join(glob.escape(module), pattern) for module in modules))


def _matching(root: str, patterns: Iterable[str]) -> list[str]:
    found = (glob.glob(pattern, root_dir=root, recursive=True) for pattern in patterns)
    return sorted({os.path.join(root, path) for paths in found for path in paths})


def _junit(sources: Sources, paths: list[str]) -> list[Run]:
    """Old reports stay, so only those that the command itself wrote are believed."""
    rows = []
    for path in paths:
        from xml.etree import ElementTree

        with suppress(OSError, ElementTree.ParseError, LookupError, ValueError):
            if os.path.isfile(path) and os.path.getmtime(path) >= sources.began:
                for case in ElementTree.parse(path).iterfind(".//{*}testcase"):
                    parts = (case.get("classname"), case.get("name", "").removesuffix("()"))
                    tags = {child.tag.rpartition("}")[2] for child in case}
                    rows.append((".".join(filter(None, parts)), _junit_outcome(tags)))
    return [Run(rows)] if rows else []


def _junit_outcome(tags: set[str]) -> str:
    if tags & {"failure", "error"}:
        return FAILED
    return (
        SKIPPED if "skipped" in tags else FLAKY if tags & {"flakyFailure", "flakyError"} else PASSED
    )


def _cargo(output: str) -> list[Run]:
    """Nothing unless every test is named, which it is not under -q or --nocapture."""
    runs: list[Run] = []
    group = ""
    for found in _CARGO.finditer(output) if "\nrunning " in output else ():
        if found["source"] or found["crate"]:
            is_integration = found["source"] and not found["unit"]
            group = found["source"] if is_integration else found["program"] or found["crate"]
        elif found["planned"]:
            runs.append(Run([], is_whole=False))
        elif not runs or runs[-1].is_whole:
            continue
        elif found["name"]:
            name = re.sub(r" \(line \d+\)", "", found["name"])
            runs[-1].rows.append((f"{group}::{name}", _CARGO_OUTCOMES[found["outcome"]]))
        elif len(runs[-1].rows) == sum(map(int, found.group("passed", "failed", "ignored"))):
            runs[-1].is_whole = True
        else:
            return []
    rows = [row for run in runs for row in run.rows]
    return [Run(rows, all(run.is_whole for run in runs))] if group and runs else []


def _tap(output: str) -> list[Run]:
    plans = _TAP_PLAN.findall(output)
    if not plans and not re.search(r"(?m)^TAP version \d+$", output):
        return []
    rows, ended = [], 0
    for test in _TAP_TEST.finditer(output):
        ended += not test["indent"]
        outcome = {"skip": SKIPPED, "todo": "expected to fail"}.get(
            (test["directive"] or "").lower()
        )
        name = (test["name"] or "").strip() or f"test {test['number'] or ended}"
        rows.append((name, outcome or (FAILED if test["not"] else PASSED)))
    is_whole = bool(plans) and ended >= sum(map(int, plans)) and "\nBail out!" not in output
    return [Run(rows, is_whole)] if rows else []
