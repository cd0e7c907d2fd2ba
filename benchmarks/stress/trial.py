"""One case, put back as it was before each fault, and what must hold after one."""

import json
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import CompletedProcess
from unittest import mock

from benchmarks.stress.cases import Case, populate
from benchmarks.stress.scratch import WAYPOST, Scratch
from waypost import Waypost, WaypostError

_FIELDS = ("title", "status", "suspect", "after", "summary", "goal", "text", "claim")
# What a refusal may be called when the disk is the cause.
_DISK_ERRORS = ("disk_full", "not_writable", "io_error", "outcome_unknown")
# The notices by which a command says that its records are stored, but a file is still to do.
_ADMITS_A_REST = "still hold|To try again"


class Breach(Exception):
    """A promise was not kept."""


@contextmanager
def trial_of(case: Case) -> Iterator["Trial"]:
    with tempfile.TemporaryDirectory(prefix="waypost-stress-", ignore_cleanup_errors=True) as home:
        scratch = Scratch(Path(home).resolve())
        with mock.patch.dict(os.environ, scratch.env, clear=True):  # the API runs in this process
            yield Trial(case, scratch)


class Trial:
    def __init__(self, case: Case, scratch: Scratch) -> None:
        self.case, self.scratch, self.root = case, scratch, scratch.root
        self.command = [*WAYPOST, "--json", *case.words]
        populate(scratch)
        case.prepare(scratch)
        self.root.rename(scratch.folder / "before")
        self.restore()
        self.before, self._acknowledged = self.view(), self._events()
        self.restore()
        scratch.must(*self.command)
        self._copy("project", "after")
        self.after = self.view()

    def restore(self, moment: str = "before") -> None:
        """Put the project back as it was before the command, or ``after`` a run with no fault."""
        if self.root.exists():  # moved first, since the check of a killed command may still write
            old = self.root.rename(tempfile.mkdtemp(dir=self.scratch.folder))
            shutil.rmtree(old, ignore_errors=True)
        self._copy(moment, "project")

    def _copy(self, source: str, target: str) -> None:
        self.scratch.must("cp", "-a", source, target, cwd=self.scratch.folder)  # keeps hard links

    def view(self) -> Counter:
        """What a user can see of the state, without times and random ids."""
        try:
            with Waypost(self.root) as api:
                records = api.mission_list(limit=0)["items"]
            with Waypost(self.root, mission="all") as api:
                for ask in (api.task_list, api.note_list, api.claim_list):
                    records += ask(limit=0)["items"]
                counts = {kind: api.log(kind=kind)["total"] for kind in ("steering", "checkpoint")}
        except WaypostError as error:
            if error.code not in ("no_workspace", "state_missing"):
                raise
            return Counter()
        return Counter(map(_essence, records)) + Counter(counts)

    def _pages(self, moment: str) -> dict[str, str]:
        """Each wiki page's text, without its date."""
        paths = (self.scratch.folder / moment).glob(".waypost/wiki/*/*.md")
        return {path.name: re.sub("- updated: .*", "", path.read_text()) for path in paths}

    def _events(self) -> set[str]:
        """Read from the files, so that the index cannot answer for a journal that lost them."""
        paths = [*self.root.glob(".waypost/local/journal*.jsonl")]
        paths += self.root.glob(".git/waypost/archive/*/journal.jsonl")
        lines = (line for path in paths for line in path.read_bytes().splitlines())
        events = (event for line in lines for event in json.loads(line)["events"])
        # Each clone makes its own first event when it learns of a reset.
        return {event["id"] for event in events if event["type"] != "workspace.started"}

    def judge(self, done: CompletedProcess | None, retry: bool = True) -> str:
        """Check what a fault has left. Returns whether the command is ``whole`` or ``absent``.

        One that changes nothing in the view, such as a rebuild of the index, is ``unseen``.
        """
        acknowledged, refusal = read_reply(done)
        finished = acknowledged and not re.search(_ADMITS_A_REST, done.stdout)
        try:
            found = self._check_records(acknowledged, refusal)
            self._check_pages(finished)
            if retry and not finished and (self.case.repeatable or found != self.after):
                self.scratch.must(*self.command)
                if self.view() != self.after or self._pages("project") != self._pages("after"):
                    raise Breach("running it again does not finish it")
            if self.case.erases and (holders := self._holders(self.case.erases)):
                raise Breach(f"the erased text is still in {holders}")
            self._carry_on()
        except Breach:
            raise
        except Exception as error:
            raise Breach(f"the next command fails: {error!r}") from error
        if self.before == self.after:
            return "unseen"
        return "whole" if found == self.after else "absent"

    def _check_records(self, acknowledged: bool, refusal: str) -> Counter:
        found = self.view()
        if lost := self._acknowledged - self._events():
            raise Breach(f"lost: {len(lost)} earlier events")
        if found not in (self.before, self.after):
            raise Breach(f"half applied: it has {found - self.after}, lacks {self.after - found}")
        if acknowledged and found != self.after:
            raise Breach("lost: it was acknowledged, and is not there")
        if "Nothing was recorded" in refusal and found != self.before:
            raise Breach(f"it is there, but the reply was: {refusal}")
        return found

    def _check_pages(self, finished: bool) -> None:
        pages, old, new = (self._pages(moment) for moment in ("project", "before", "after"))
        for name in {*old, *new}:
            if pages.get(name) not in (new.get(name), (new if finished else old).get(name)):
                raise Breach(f"half applied: the page {name} is {pages.get(name)!r}")

    def _holders(self, text: str) -> list[str]:
        folders = (self.root / ".waypost", self.root / ".git/waypost")
        paths = (path for folder in folders for path in folder.rglob("*") if path.is_file())
        return [path.name for path in paths if text.encode() in path.read_bytes()]

    def _carry_on(self) -> None:
        """A new write works, and the second journal alone gives back all that the index shows."""
        with Waypost(self.root) as api:
            api.note_add(kind="finding", text="Afterwards")
            if not (report := api.validate())["ok"]:
                raise Breach(f"validate reports {report['errors']}")
        expected = self.view()
        untracked = self.scratch.must("git", "ls-files", "-o", "--exclude-standard", ".waypost")
        if litter := [
            path for path in untracked.split() if "local/" in path or path.endswith(".tmp")
        ]:
            raise Breach(f"git would commit {litter}")
        (self.root / ".waypost/local").rename(self.root / "removed")
        if self.view() != expected:
            raise Breach("the index and the journal in .git disagree")


def _essence(record: dict) -> str:
    essence = {name: record[name] for name in _FIELDS if name in record}
    # Without their proof: a receipt is a write of its own, and true whatever follows it.
    essence["criteria"] = [criterion["text"] for criterion in record.get("criteria", ())]
    if record.get("expiries") and record["status"] == "open":  # a clock's jump rightly ends a lease
        essence["status"] = "active"
    return json.dumps(essence)


def read_reply(done: CompletedProcess | None) -> tuple[bool, str]:
    """Whether the command said that it succeeded, and the message if it refused."""
    if done is None:
        return False, ""
    if "Traceback" in done.stderr:
        raise Breach(f"it crashed: {done.stderr[-300:]}")
    if not done.stdout.endswith("\n"):
        if done.returncode != -9:
            raise Breach(f"it exits {done.returncode} with no reply: {done.stderr[-300:]}")
        return False, ""
    if error := json.loads(done.stdout).get("error"):
        if error["code"] not in _DISK_ERRORS:
            raise Breach(f"its error does not name the cause: {error}")
        return False, error["message"]
    if done.returncode > 0:
        raise Breach(f"it blames the work, and not the disk: {done.stdout[:300]}")
    return True, ""
