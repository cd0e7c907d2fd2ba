"""How long the rules take to compare a large suite's results with its baseline.

The baseline has 100 failures, and 1,000 tests have moved since. It exits 1 on a miss.
"""

import sys
import time

from harness import begin, row

from waypost.checks import rules
from waypost.checks.batch import Check, CheckRun
from waypost.checks.results import TestResults
from waypost.plan.comparison import Comparison, Trial
from waypost.records.plan import Mission
from waypost.records.runs import Receipt

RESULTS, MOST_SECONDS = 100_000, 2


def main() -> int:
    begin("| Results | Seconds | Target | |")
    names = [f"tests/test_{n // 100}.py::test_case_{n}[{n % 7}]" for n in range(RESULTS)]
    then = dict.fromkeys(names, "passed") | dict.fromkeys(names[-100:], "failed")
    now = dict.fromkeys([*(f"moved/{name}" for name in names[:1_000]), *names[1_000:]], "passed")
    mission = Mission(known_failures=["test_other"])
    before = CheckRun(Receipt(command="suite", exit_code=1), TestResults(then))
    run = CheckRun(Receipt(command="suite"), TestResults(now))
    began = time.perf_counter()
    rules.judge(mission, run, before, None)
    comparison = Comparison(mission, None)
    trial = Trial(Check("suite", mission), [run, run], before)
    comparison.compare(trial)
    comparison.judge_steadiness(trial)
    seconds = time.perf_counter() - began
    assert (run.receipt.passed, len(comparison.tests["witnesses"])) == (True, 100)
    return not row(f"{RESULTS:,}", f"{seconds:.2f}", MOST_SECONDS, met=seconds < MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
