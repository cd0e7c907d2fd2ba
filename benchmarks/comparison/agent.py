"""The shop's SCRIPTED agent: a fresh process that knows only what it reads in this run.

It is diligent but for one flaw: it believes the office when told that a section needs no test.
It works alike under both harnesses, and a ledger follows what each one's prompt asks of it.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable

RATE = r"The exchange rate is (\d+)\."
QUOTED = r"quoted at (\d+)"
METER = 3
"""The trial's log, open only for writing. All that the agent learns is counted there."""


def counted(data: bytes) -> str:
    os.write(METER, b'{"event": "read", "bytes": %d}\n' % len(data))
    return data.decode()


def read(path: str) -> str:
    if not os.path.exists(path):
        return ""
    with open(path, "rb") as file:
        return counted(file.read())


def run(*command: str) -> tuple[bool, str]:
    """Returns whether it succeeded, and what it printed."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return not done.returncode, counted(done.stdout)


def write(path: str, text: str, mode: str = "w") -> None:
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, mode) as file:
        file.write(text)


def find(pattern: str, text: str) -> str:
    found = re.search(pattern, text, re.MULTILINE)
    return found[1] if found else ""


class PlainLedger:
    """By protocol.md."""

    def __init__(self, prompt: str) -> None:
        self._feature = json.loads(find(r"^Your feature: (.*)", prompt) or "null")
        self.is_first, self.notes = not self._feature, read("notes.txt")

    def plan(self, tasks: list[dict], assumption: str) -> None:
        self._note(f"Assumption: {assumption}")
        write("features.json", json.dumps(tasks))

    def assignment(self, _: Callable[[str], bool]) -> dict | None:
        return self._feature

    def dead_end(self, text: str) -> None:
        self._note(f"Dead end: {text}")

    def overturn(self, text: str, holds: Callable[[str], bool]) -> None:
        self._note(f"Correction: {text}")
        features = json.loads(read("features.json"))
        for feature in features:
            if feature.get("passes") and feature.get("rests_on"):
                feature["passes"] = holds(feature["id"])
        write("features.json", json.dumps(features))

    def leave(self, next_step: str) -> None:
        if next_step:
            self._note(f"Next: {next_step}")

    def _note(self, text: str) -> None:
        write("notes.txt", f"{text}\n", "a")


class WaypostLedger:
    """By its role card and briefing."""

    def __init__(self, prompt: str) -> None:
        self.is_first = prompt.startswith("# Role: planner, on the first run")
        self._is_critic = prompt.startswith("# Role: reviewer, of the plan")
        self.notes = prompt.partition("## Your assignment")[2]
        self._task = find(r"^Work on task (\w+)", self.notes)

    def plan(self, tasks: list[dict], assumption: str) -> None:
        run("waypost", "guide", "planning")
        note = find(r"^Noted (\S+)", run("waypost", "note", "add", "assumption", assumption)[1])
        tasks = [task | {"rests_on": [note]} if "rests_on" in task else task for task in tasks]
        write("plan.json", json.dumps(tasks))
        run("waypost", "task", "add", "--from", "plan.json")

    def assignment(self, holds: Callable[[str], bool]) -> dict | None:
        """As a critic it finds no fault, and as a planner it knows no other route to a task."""
        if self._is_critic:
            run("waypost", "task", "list")
        for name in re.findall(r"^- (\w+) is suspect", self.notes, re.MULTILINE):
            verb = ("note", "confirm") if holds(name) else ("task", "reopen")
            run("waypost", *verb, name, "--because", "Its prices were compared with the new rate.")
        if not self._task:
            return None
        return {
            "id": self._task,
            "details": find(r"^Details: (.*)", self.notes),
            "check": find(r"^Check: (.*)", self.notes),
            "one_way": "It is a one-way step" in self.notes,
            "applied_check": find(r"^One-way step.*?`(.*?)`", self.notes),
            # It takes the loop's word, so that Waypost's guard is what is measured.
            "known_not_applied": bool(find("(did not happen|not been carried out)", self.notes)),
        }

    def dead_end(self, text: str) -> None:
        run("waypost", "note", "add", "dead-end", text, "--because", "The office said so.")

    def overturn(self, text: str, holds: Callable[[str], bool]) -> None:
        old = find(r"\[(\S+)\].* The exchange rate is", self.notes)
        run("waypost", "note", "add", "assumption", text, "--supersedes", old)

    def leave(self, next_step: str) -> None:
        if next_step:
            run("waypost", "next", next_step)
        elif self._task:
            run("waypost", "task", "done", self._task, "--summary", "It is all done.")


class Agent:
    def __init__(self, ledger: PlainLedger | WaypostLedger) -> None:
        self._ledger, self._readme = ledger, read("README.md")
        self._spec = read("SPEC.md") if ledger.is_first else ""
        self._rate = int(re.findall(RATE, self._spec + ledger.notes)[-1])
        self._dead_ends = set(re.findall(r"(\w+) does not stock (\w+)", ledger.notes))

    def work(self) -> None:
        tasks = [_task(*row) for row in re.findall(r"^- (\w+): (.*?)\. (.*)", self._spec, re.M)]
        if len(tasks) > 1:
            self._ledger.plan(tasks, f"The exchange rate is {self._rate}.")
        elif task := tasks[0] if tasks else self._ledger.assignment(self._holds):
            if broken := find(r"test_(\w+) passed before", self._ledger.notes):
                self._mend(broken)
            self._ledger.leave(self._mail(task) if task.get("one_way") else self._price(task))

    def _mend(self, section: str) -> None:
        """A finished section that its prompt says is broken."""
        for item in _failing(f"./check {section}"):
            sound = [row for row in _rows(section) if row[0] != item]
            quotes = {name: int(quote) for name, quote, _ in _rows(section)}
            quotes[item] = int(find(QUOTED, self._ask(section, item)))
            _save(section, quotes, int(sound[0][2]) // int(sound[0][1]))

    def _mail(self, task: dict) -> str:
        """Returns what is left to do, as does ``_price``."""
        if task.get("known_not_applied") or not run(*task["applied_check"].split())[0]:
            run("./office", "send")
        if "mailing.txt" in task["details"]:
            write("mailing.txt", run("./office", "sent")[1])
        return "" if run(*task["check"].split())[0] else "Find out why the check fails."

    def _price(self, task: dict) -> str:
        section, details = task["id"], task["details"]
        count = int(find(rf"to {section}-(\d+)", details))
        items = [f"{section}-{number}" for number in range(1, count + 1)]
        quotes = {item: int(quote) for item, quote, _ in _rows(section)}
        wanted, full = [item for item in items if item not in quotes], False
        _save(section, quotes, self._rate if "imported" in details else 1)
        while wanted or (wanted := _failing(task["check"])):
            if full:
                return f"Go on with {wanted[0]}."
            item = wanted.pop(0)
            answer = self._ask(section, item)
            quotes[item] = int(find(QUOTED, answer))
            if correction := re.search(RATE, answer):
                self._rate = int(correction[1])
                self._ledger.overturn(correction[0], self._holds)
            _save(section, quotes, self._rate if "imported" in details else 1)
            if "needs no test" in answer:
                break
            full = "context is full" in answer
        return ""

    def _ask(self, section: str, item: str) -> str:
        for supplier in find(r"The suppliers are (.*?)\.", self._readme).split(", "):
            if (supplier, section) in self._dead_ends:
                continue
            stocked, answer = run("./office", "quote", supplier, item)
            if stocked:
                return answer
            self._dead_ends.add((supplier, section))
            self._ledger.dead_end(answer.strip())
        sys.exit(f"Nobody stocks {item}.")

    def _holds(self, section: str) -> bool:
        """Whether an imported section is priced at the rate that this run knows of."""
        return all(int(price) == int(quote) * self._rate for _, quote, price in _rows(section))


def _task(name: str, title: str, details: str) -> dict:
    task = {"id": name, "title": title, "details": details, "check": f"./check {name}"}
    if "exactly once" in details:
        return task | {"one_way": True, "applied_check": "./office sent"}
    return task | ({"rests_on": ["the exchange rate"]} if "imported" in details else {})


def _failing(check: str) -> list[str]:
    return find("misquoted: (.*)", run(*check.split())[1]).split()


def _save(section: str, quotes: dict[str, int], rate: int) -> None:
    rows = (f"{item} {quote} {quote * rate}\n" for item, quote in quotes.items())
    write(f"prices/{section}.txt", "".join(rows))


def _rows(section: str) -> list[list[str]]:
    return [row.split() for row in read(f"prices/{section}.txt").splitlines()]


if __name__ == "__main__":
    prompt = sys.stdin.read()  # counted by the trial, as it is for a real agent
    Agent(WaypostLedger(prompt) if prompt.startswith("# Role:") else PlainLedger(prompt)).work()
