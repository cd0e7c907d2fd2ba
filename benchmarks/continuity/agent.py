"""The SCRIPTED agent of every arm: a fresh process that knows only what it reads in this run.

It is diligent but for one flaw: it believes the office when told that a section needs no test.
How an arm hands out work and keeps notes is the business of that arm's ledger.
"""

import re
import sys

from ledger_plain import PlainLedger
from ledger_waypost import WaypostLedger, review_finally
from senses import read, run, write

Ledger = PlainLedger | WaypostLedger
RATE = r"The exchange rate is (\d+)\."


class Agent:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._readme = read("README.md")
        run("git", "log", "--oneline", "-20")
        self._rate = int(re.findall(RATE, ledger.notes)[-1])
        self._dead_ends = set(re.findall(r"(\w+) does not stock (\w+)", ledger.notes))

    def work(self) -> str:
        """Returns its last words."""
        if not (task := self._ledger.assignment(self._holds)):
            return "There is nothing for me to build."
        self._ledger.intend(f"Begin or continue: {task['title']}.")
        if left := self._mail(task) if task.get("one_way") else self._price(task):
            self._ledger.hand_over(left)
            return left
        self._ledger.finish()
        return f"{task['id']} is done."

    def _mail(self, task: dict) -> str:
        """Returns what is left to do, as does ``_price``."""
        if task.get("known_not_applied") or not run(*task["applied_check"].split())[0]:
            run("./office", "send")
        if "mailing.txt" in task["details"]:
            write("mailing.txt", run("./office", "sent")[1])
        return "" if run(*task["check"].split())[0] else "Find out why the check fails."

    def _price(self, task: dict) -> str:
        section, details = task["id"], task["details"]
        count = int(re.findall(rf"to {section}-(\d+)", details)[0])
        items = [f"{section}-{number}" for number in range(1, count + 1)]
        quotes = {item: int(quote) for item, quote, _ in _rows(section)}
        wanted, full = [item for item in items if item not in quotes], False
        self._save(section, quotes, details)
        while wanted or (wanted := _failing(task["check"])):
            if full:
                return f"Go on with {wanted[0]}."
            item = wanted.pop(0)
            answer = self._ask(section, item)
            quotes[item] = int(re.findall(r"quoted at (\d+)", answer)[0])
            if correction := re.search(RATE, answer):
                self._rate = int(correction[1])
                self._ledger.overturn(correction[0])
            self._save(section, quotes, details)
            if "needs no test" in answer:
                break
            full = "context is full" in answer
        return ""

    def _ask(self, section: str, item: str) -> str:
        for supplier in re.findall(r"The suppliers are (.*?)\.", self._readme)[0].split(", "):
            if (supplier, section) in self._dead_ends:
                continue
            stocked, answer = run("./office", "quote", supplier, item)
            if stocked:
                return answer
            self._dead_ends.add((supplier, section))
            self._ledger.dead_end(answer.strip())
        sys.exit(f"Nobody stocks {item}.")

    def _save(self, section: str, quotes: dict[str, int], details: str) -> None:
        rate = self._rate if "imported" in details else 1
        rows = (f"{item} {quote} {quote * rate}\n" for item, quote in quotes.items())
        write(f"prices/{section}.txt", "".join(rows))

    def _holds(self, section: str) -> bool:
        """Whether an imported section is priced at the rate that this run knows of."""
        return all(int(price) == int(quote) * self._rate for _, quote, price in _rows(section))


def _rows(section: str) -> list[list[str]]:
    return [row.split() for row in read(f"prices/{section}.txt").splitlines()]


def _failing(check: str) -> list[str]:
    return re.findall(r"\w+-\d+", run(*check.split())[1])


if __name__ == "__main__":
    prompt = sys.stdin.read()  # counted by the trial, as it is for a real agent
    if prompt.startswith("# Role: final reviewer"):
        review_finally()
        sys.exit()
    print(Agent(WaypostLedger(prompt) if "Waypost briefing" in prompt else PlainLedger()).work())
