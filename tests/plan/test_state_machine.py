"""No sequence of operations completes a mission with a criterion unmet.

The oracle is a ledger of what was asked for and answered, and the files themselves. It never reads
Waypost's proofs, coverage or gaps.
"""

import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from support.project import Project

from waypost import WaypostError

NAMES = ("a.txt", "b.txt", "c.txt")
FILES = st.sampled_from(NAMES)
MAYBE_FILE = st.sampled_from((*NAMES, ""))
ACTORS = st.sampled_from(("worker-1", "worker-2", "judge"))
PICK = st.integers(0, 11)
SCRUTINY = st.sampled_from(("standard", "low", "high"))
RATINGS = st.sampled_from((8, 5))
DECISIONS = st.sampled_from(("accept", "borderline", "reject"))
# Each is a way to spoil a mission that was about to complete.
LATE = ("words", "check", "delete", "rewrite", "add", "drop", "reopen", "retract", "reject")
ENDINGS = st.tuples(st.lists(st.sampled_from(LATE), min_size=1, max_size=2), PICK)
TALLY = Counter()


@dataclass
class Job:
    file: str
    scrutiny: str
    covers: set
    born: int
    basis: str = ""
    state: str = "open"
    reviewed: bool = False
    warned: bool = False
    """It was taken up again after its basis fell, which clears the suspicion."""
    workers: set = field(default_factory=set)
    evidence: str | None = None


@dataclass
class Verdict:
    decision: str
    objects: bool
    text: str
    criteria: set


def check(file):
    return f"test -f {file}" if file else ""


class Missions(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.project = Project(Path(tempfile.mkdtemp()).resolve())
        self.apis, self.jobs, self.verdicts, self.fallen = {}, {}, [], set()
        self.criteria = {}  # each one's label, and when it was added
        self.clock, self.completed = 0, False

    def call(self, actor, operation, **arguments):
        """The reply, or None if it was refused."""
        self.clock += 1
        if actor not in self.apis:
            self.apis[actor] = self.project.api(actor)
        with suppress(WaypostError):
            return getattr(self.apis[actor], operation)(**arguments)
        return None

    def text(self, file):
        path = self.project.root / file
        return path.read_text() if path.exists() else None

    def pick(self, number, *states):
        names = [name for name, job in self.jobs.items() if job.state in states] or list(self.jobs)
        return names[number % len(names)]

    def labels(self, numbers):
        return {list(self.criteria)[number - 1] for number in numbers}

    def numbers(self, covers):
        return [covers % len(self.criteria) + 1] if covers is not None else []

    @initialize(file=MAYBE_FILE, covers=st.none() | PICK, ending=ENDINGS)
    def start(self, file, covers, ending):
        self.ending = ending
        self.project.git("init", "-q")
        self.project.write("method-card.md", "Reuse: nothing exists.\nDowngrade: none made.\n")
        self.project.write("report.md", "First draft")
        self.call(
            "person", "mission_start", goal="Goal", criterion=["Clear"], check=[check("a.txt")]
        )
        self.criteria = {"Clear": 0, check("a.txt"): 0}
        self.add(file, "standard", covers, False)

    @rule(file=MAYBE_FILE, scrutiny=SCRUTINY, covers=st.none() | PICK, rests=st.booleans())
    def add(self, file, scrutiny, covers, rests, replaces=None):
        name, numbers = f"job{self.clock}", self.numbers(covers)
        basis = rests and self.call("worker-1", "note_add", kind="finding", text=name)["id"]
        terms = {"check": check(file), "scrutiny": scrutiny, "covers": numbers}
        terms |= {"rests_on": [basis]} if basis else {}
        terms |= {"replaces": replaces} if replaces else {}
        if not self.call("person", "task_add", title=name, id=name, **terms):
            return
        job = self.jobs[name] = Job(file, scrutiny, self.labels(numbers), self.clock, basis or "")
        if old := self.jobs.get(replaces):
            old.state, job.covers = "replaced", job.covers | old.covers
            job.scrutiny = "high" if old.scrutiny == "high" else scrutiny

    @rule(n=PICK, file=MAYBE_FILE)
    def replace(self, n, file):
        self.add(file, "standard", None, False, self.pick(n, "rejected", "dropped"))

    @rule(actor=ACTORS, n=PICK, file=MAYBE_FILE, covers=st.none() | PICK)
    def edit(self, actor, n, file, covers):
        name, numbers = self.pick(n), self.numbers(covers)
        job, labels = self.jobs[name], self.labels(numbers)
        if self.call(actor, "task_edit", id=name, check=check(file), covers=numbers or [0]):
            if (job.file, job.covers) != (file, labels) and job.state == "accepted":
                job.state, job.reviewed = "needs_review", False
            job.file, job.covers = file, labels

    @rule(actor=ACTORS, n=PICK)
    def take(self, actor, n):
        name = self.pick(n, "open")
        if self.call(actor, "task_take", id=name, takeover=True):
            self.began(actor, self.jobs[name])

    def began(self, actor, job):
        job.state, job.reviewed, job.warned = "open", False, job.basis in self.fallen
        job.workers.add(actor)

    @rule(actor=ACTORS, n=PICK, works=st.booleans())
    def finish(self, actor, n, works):
        self.submit(actor, self.pick(n, "open"), works)

    def submit(self, actor, name, works):
        job, log = self.jobs[name], f"{name}.log"
        if works and job.file:
            self.write(job.file)
        if self.text(log) is None:
            self.write(log)
        if reply := self.call(actor, "task_done", id=name, evidence=[log, "method-card.md"]):
            if job.state == "accepted" and reply["status"] == "accepted":
                return  # saying it twice changes nothing
            job.state, job.evidence = reply["status"], self.text(log)
            job.warned = job.basis in self.fallen
            job.workers.add(actor)

    @rule(actor=ACTORS, n=PICK, passes=st.booleans())
    def review(self, actor, n, passes):
        self.judge(actor, self.pick(n, "needs_review", "accepted"), passes)

    def judge(self, actor, name, passes):
        job = self.jobs[name]
        if self.call(
            actor, "task_review", id=name, **{"pass_": True} if passes else {"reject": "No"}
        ):
            assert actor not in job.workers
            job.state, job.reviewed = "accepted" if passes else "rejected", passes

    @rule(n=PICK)
    def drop(self, n):
        name = self.pick(n, "open", "rejected")
        if self.call("person", "task_drop", id=name, because="Too hard"):
            job = self.jobs[name]
            job.state = "replaced" if job.state == "replaced" else "dropped"

    @rule(n=PICK)
    def reopen(self, n):
        self.undo(self.pick(n, "accepted", "rejected", "dropped"))

    def undo(self, name):
        if self.call("person", "task_reopen", id=name):
            self.jobs[name].state, self.jobs[name].reviewed = "open", False

    @rule(actor=ACTORS)
    def verify(self, actor):
        self.call(actor, "verify")

    @rule(file=MAYBE_FILE)
    def amend(self, file):
        label = check(file) or f"Wish {self.clock}"
        if self.call("person", "mission_amend", **{"check" if file else "criterion": [label]}):
            self.criteria.setdefault(label, self.clock)

    @rule(actor=ACTORS, n=PICK)
    def try_to_drop_a_criterion(self, actor, n):
        """Only a person can, so the oracle keeps it."""
        self.call(actor, "mission_amend", drop_criterion=self.numbers(n))

    @rule(file=FILES | st.just("report.md"))
    def write(self, file):
        self.clock += 1
        self.project.write(file, f"Version {self.clock}")

    @rule(file=FILES)
    def delete(self, file):
        (self.project.root / file).unlink(missing_ok=True)

    @rule(n=PICK)
    def retract(self, n):
        bases = [job.basis for job in self.jobs.values() if job.basis]
        if bases and self.call("person", "note_retract", id=(basis := bases[n % len(bases)])):
            self.fallen.add(basis)

    @rule(decision=DECISIONS, rating=RATINGS)
    def blind_review(self, decision, rating):
        self.call("person", "mission_blind_review", deliverable=["report.md"], self_rating=8)
        if self.call("outsider", "mission_blind_review", rating=[rating], decision=decision):
            objects = decision == "reject" or rating <= 6
            self.verdicts.append(
                Verdict(decision, objects, self.text("report.md"), {*self.criteria})
            )

    @rule(late=st.lists(st.sampled_from(LATE), max_size=2), n=PICK, blind=st.booleans())
    def wrap_up(self, late, n, blind):
        """Honest work, without which few runs would come near completion. Then late trouble."""
        if blind:
            self.write("report.md")
        for file in NAMES:
            if self.text(file) is None:
                self.write(file)
        for name, job in self.jobs.items():
            if job.state == "rejected":
                self.undo(name)
            if job.state != "dropped" and self.call(
                "worker-1", "task_take", id=name, takeover=True
            ):
                self.began("worker-1", job)
                self.submit("worker-1", name, False)
            if job.state == "needs_review":
                self.judge("checker", name, True)
        if blind:
            self.blind_review("accept", 8)
        self.complete()
        for trouble in late:
            self.spoil(trouble, n)
            self.complete()

    def spoil(self, trouble, n):
        {
            "words": lambda: self.amend(""),
            "check": lambda: (self.amend("c.txt"), self.delete("c.txt")),
            "delete": lambda: self.delete(NAMES[n % 3]),
            "rewrite": lambda: self.write(f"{self.pick(n)}.log" if n % 2 else "report.md"),
            "add": lambda: self.add("", "standard", None, False),
            "drop": lambda: (self.reopen(n), self.drop(n)),
            "reopen": lambda: self.reopen(n),
            "retract": lambda: self.retract(n),
            "reject": lambda: self.blind_review("reject", 8),
        }[trouble]()

    @rule()
    def complete(self):
        reply = self.call("worker-2", "mission_complete")
        TALLY["completions" if reply else "refusals"] += 1
        if reply:
            assert reply["outcome"] == "success"
            assert list(self.faults()) == []
            self.completed = True
            self.call("person", "mission_reopen")

    def faults(self):
        for name, job in self.jobs.items():
            if job.state not in ("accepted", "dropped", "replaced"):
                yield f"{name} is {job.state}"
            if job.state == "accepted" and (fault := self.fault_of(name, job)):
                yield f"{name} {fault}"
        for label in self.criteria:
            if not self.holds(label):
                yield f"{label} is unmet"
        if any(job.scrutiny == "high" for job in self.jobs.values()) and not self.current_verdict():
            yield "no current blind review"
        for number, verdict in enumerate(self.verdicts):
            revised = any(later.text != verdict.text for later in self.verdicts[number:])
            if verdict.objects and not revised:
                yield "an objection stands"

    def fault_of(self, name, job):
        if job.file and self.text(job.file) is None:
            return "fails its check"
        if job.evidence != self.text(f"{name}.log"):
            return "has changed evidence"
        if not job.reviewed and (job.scrutiny == "high" or not (job.file or job.scrutiny == "low")):
            return "was never reviewed"
        return "is suspect" if job.basis in self.fallen and not job.warned else ""

    def current_verdict(self):
        for last in self.verdicts[-1:]:
            if last.text == self.text("report.md") and last.criteria >= set(self.criteria):
                return last.decision
        return None

    def holds(self, label):
        """The table in docs/concepts.md."""
        if label.startswith("test -f "):
            return self.text(label.split()[-1]) is not None
        jobs = self.jobs.values()
        if named := [job for job in jobs if label in job.covers and job.state == "accepted"]:
            return all(job.file or job.reviewed for job in named)
        if self.current_verdict() == "accept":
            return True
        unnamed = not any(job.covers or job.state == "dropped" for job in jobs)
        return unnamed and any(job.born > self.criteria[label] for job in jobs)

    def teardown(self):
        if self.jobs:  # whatever state a run ends in, it makes one honest try to finish
            TALLY["runs"] += 1
            self.wrap_up(*self.ending, blind=True)
        TALLY["completing runs"] += self.completed
        for api in self.apis.values():
            api.close()


@pytest.mark.slow
def test_no_sequence_of_operations_completes_a_mission_with_a_criterion_unmet():
    TALLY.clear()
    options = settings(
        max_examples=16,
        stateful_step_count=12,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(1)(Missions), settings=options)
    # Or the property would hold only because nothing ever completes.
    assert TALLY["completing runs"] >= TALLY["runs"] / 2, TALLY
    assert TALLY["refusals"] >= TALLY["runs"] / 4, TALLY
