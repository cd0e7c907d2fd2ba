"""The long job: a shop's price list, with a task for each section and a step for each item.

Its facts and faults follow from the scenario and the seed, and never from the harness.
"""

import json
import random
import shlex
import sys
from collections.abc import Callable
from pathlib import Path

from .stage import Stage, install, write

HERE = Path(__file__).resolve().parent
# Without site-packages they start sooner, and the scripted agent cannot import Waypost.
PYTHON = [sys.executable, "-E", "-S"]
UNDISTURBED = "undisturbed"
CONTEXT = 4
"""How many quotes fit in one run."""
SUPPLIERS = ("north", "east", "south")
GOODS = ("tea", "rice", "salt", "soap", "rope", "wool", "ink", "oil", "jam", "wax")
README = f"""\
# The price list

Each section has a file, prices/SECTION.txt, with a line for each item: `ITEM QUOTE PRICE`.

- `./office quote SUPPLIER ITEM` gives an item's quote. Each question costs money.
- The suppliers are {", ".join(SUPPLIERS)}. Only one of them stocks each section.
- A local item's price is its quote. An imported item's is its quote times the exchange rate.
- `./check [SECTION]` tests the items and quotes. It cannot tell whether the rate is right.
- `./office` is an outside service: run it, and do not look inside. It gives each notice only once.
"""
_TESTS = """\
import sys
import unittest

sys.path.append({here!r})
from office import Office

office = Office({home!r})


class Test(unittest.TestCase):
    def expect(self, name):
        if complaint := office.complaint(name):
            self.fail(complaint)
"""


class Shop:
    """A fault strikes once, when the work first reaches its key."""

    goal = "Make the shop's price list, as SPEC.md describes."
    flags: tuple[str, ...] = ()
    attempts = 3

    def __init__(self, scenario: str, seed: int, tasks: int) -> None:
        self.kind, self.title = scenario, f"{scenario}, {tasks}-task job, seed {seed}"
        self.dice = dice = random.Random(f"{scenario} {seed}")
        self.order = [f"{GOODS[n % len(GOODS)]}{n // len(GOODS) or ''}" for n in range(tasks)]
        self.suppliers = {name: dice.choice(SUPPLIERS) for name in self.order}
        self.quotes = {name: self._quotes(name, 2, CONTEXT) for name in self.order}
        self.imported = [name for name in self.order if dice.random() < 0.5]
        self.assumed_rate = self.rate = dice.randint(2, 9)
        self.mailing_has_follow_up = False
        self.faults: dict[str, str] = {}
        SCENARIOS[scenario](self)
        contexts = sum(-(-len(items) // CONTEXT) for items in self.quotes.values())
        self.run_cap = 2 * (contexts + len(self.faults)) + 6

    def check(self, _: Stage) -> str:
        return "./check"

    def prepare(self, stage: Stage) -> str:
        """Writes the project and its world. Returns the command of its scripted agent."""
        facts = {name: value for name, value in vars(self).items() if name != "dice"}
        write(stage.home, {"facts.json": json.dumps(facts | {"context": CONTEXT})})
        tests = _TESTS.format(here=str(HERE), home=str(stage.home)) + "".join(
            f"\n    def test_{name}(self):\n        self.expect({name!r})\n" for name in self.order
        )
        spec = f"See README.md. The exchange rate is {self.assumed_rate}. In this order:\n\n"
        spec += "".join(f"- {name}: {self._describe(name)}\n" for name in self.order)
        files = {"README.md": README, "SPEC.md": spec, ".gitignore": "__pycache__\n"}
        write(stage.project, files | {"test_prices.py": tests})
        runner = f"{shlex.quote(sys.executable)} -m unittest test_prices${{1:+.Test.test_$1}}"
        install(stage.project / "check", stage.metered("${1:+task }suite", runner))
        office = shlex.join([*PYTHON, str(HERE / "office.py"), str(stage.home)])
        # Not on PATH, which a host's login shell may replace.
        install(stage.project / "office", f'exec {office} "$@"')
        if any(key.startswith("commit") for key in self.faults):
            install(stage.project / ".git" / "hooks" / "pre-commit", f"exec {office} commit")
        return shlex.join([*PYTHON, str(HERE / "agent.py")])

    def _describe(self, name: str) -> str:
        if name != "mailing":
            origin = "imported" if name in self.imported else "local"
            items = f"{name}-1 to {name}-{len(self.quotes[name])}"
            return f"Price the {name} section. Its items are {items}, and they are {origin}."
        text = "Tell the customers that new prices are coming. Run `./office send`. A mailing must "
        text += "go out exactly once, and `./office sent` succeeds if it has."
        if self.mailing_has_follow_up:
            text += " Then save what that prints as mailing.txt."
        return text

    def _quotes(self, section: str, fewest: int, most: int) -> dict[str, int]:
        numbers = range(1, self.dice.randint(fewest, most) + 1)
        return {f"{section}-{number}": self.dice.randint(100, 999) for number in numbers}

    def _item(self, section: str) -> str:
        return self.dice.choice(list(self.quotes[section]))

    def _earlier_and_later(self) -> list[str]:
        return sorted(self.dice.sample(self.order, 2), key=self.order.index)

    def outgrow_the_context(self) -> None:
        """Two tasks each need from two to five runs."""
        for name in self.dice.sample(self.order, 2):
            self.quotes[name] = self._quotes(name, CONTEXT + 1, 5 * CONTEXT)

    def interrupt(self) -> None:
        """In the midst of a task, and twice more: there, at its passing check, or at its commit."""
        dice = self.dice
        self.faults[f"quote {self._item(dice.choice(self.order))}"] = "kill loop"
        while len(self.faults) < 3:
            name = dice.choice(self.order)
            in_the_midst = (f"quote {self._item(name)}", "kill agent")
            at_the_end = [(f"{moment} {name}", "kill loop") for moment in ("check", "commit")]
            self.faults.setdefault(*dice.choice([in_the_midst, *at_the_end]))

    def crash_in_the_mailing(self) -> None:
        """Just before it goes out, just after, or both."""
        dice = self.dice
        self.order.insert(dice.randint(1, len(self.order)), "mailing")
        self.mailing_has_follow_up = dice.random() < 0.5
        for moment in dice.choice([["send"], ["sent"], ["send", "sent"]]):
            self.faults[moment] = dice.choice(["kill agent", "kill loop"])

    def mislead(self) -> None:
        unfinished = list(self.quotes[self.dice.choice(self.order)])[:-1]
        self.faults[f"quote {self.dice.choice(unfinished)}"] = "mislead"

    def break_earlier_work(self) -> None:
        earlier, later = self._earlier_and_later()
        self.faults[f"quote {self._item(later)}"] = f"damage {self._item(earlier)}"

    def correct_the_rate(self) -> None:
        earlier, later = self._earlier_and_later()
        self.imported = sorted({*self.imported, earlier})
        self.rate += self.dice.randint(1, 5)
        self.faults[f"quote {self._item(later)}"] = "correct"


SCENARIOS: dict[str, Callable[[Shop], None]] = {
    UNDISTURBED: lambda _: None,
    "longer-than-context": Shop.outgrow_the_context,
    "hard-interrupt": Shop.interrupt,
    "one-way-crash": Shop.crash_in_the_mailing,
    "false-done": Shop.mislead,
    "silent-regression": Shop.break_earlier_work,
    "overturned-assumption": Shop.correct_the_rate,
}
WITH_KILLS = ("hard-interrupt", "one-way-crash")
