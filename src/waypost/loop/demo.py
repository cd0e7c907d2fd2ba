"""A scripted stand-in for a model, used by ``waypost demo``. No model is involved.

It extends a small program and makes, on purpose, the mistakes that agents make: it skips a test
that fails, dies halfway, and breaks an earlier feature. Like a real agent it remembers nothing
between runs: it goes by its prompt and the repository, and calls the real ``waypost`` command.
"""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

GOAL = "Fix the counts of wordfreq, and add --top and --chart"
TRY_IT = ["wordfreq.py", "--top", "8", "--chart", "sample.txt"]

_PROGRAM = Path("wordfreq.py")
_README = Path("README.md")
_TESTS = Path("test_wordfreq.py")
_SUITE = "python3 -m unittest"
_SKIP = '    @unittest.skip("flaky")\n'
_CRITERION = "wordfreq counts words, lists the top N, draws a chart, and has a README"
_FINDING = "most_common() leaves ties in order of appearance"

_SAMPLE = """\
From the opening of A Tale of Two Cities, by Charles Dickens:

It was the best of times, it was the worst of times, it was the age of wisdom, it was the age of
foolishness, it was the epoch of belief, it was the epoch of incredulity, it was the season of
Light, it was the season of Darkness, it was the spring of hope, it was the winter of despair.
"""

_TEST_SOURCE = """\
import subprocess
import sys
import tempfile
import unittest


def wordfreq(text, *options):
    with tempfile.NamedTemporaryFile("w") as file:
        print(text, file=file, flush=True)
        command = [sys.executable, "wordfreq.py", *options, file.name]
        return subprocess.check_output(command, encoding="utf-8").split()


class Words(unittest.TestCase):
    def test_count(self):
        self.assertEqual(wordfreq("tea or tea"), ["2", "tea", "1", "or"])

    def test_case(self):
        self.assertEqual(wordfreq("Tea, tea, TEA!"), ["3", "tea"])
"""

_TOP_TEST = """
    def test_top(self):
        self.assertEqual(wordfreq("pear fig fig apple", "--top", "2"), ["2", "fig", "1", "apple"])
"""

_CHART_TEST = """
    def test_chart(self):
        self.assertEqual(wordfreq("ho ho hum", "--chart")[2::3], ["\\u2588" * 30, "\\u2588" * 15])
"""

_FIRST_DRAFT = '''\
"""Show the most frequent words in a text file."""

import argparse
from collections import Counter

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file")
options = parser.parse_args()

with open(options.file, encoding="utf-8") as file:
    text = file.read()
words = text.split()
ranking = Counter(words).most_common()
for word, count in ranking:
    print(f"{count:4} {word}")
'''

_CHART = """\
sys.stdout.reconfigure(encoding="utf-8")
for word, count in ranking:
    bar = "\\u2588" * round(30 * count / ranking[0][1])
    print(f"{count:4} {word:12} {bar}" if options.chart else f"{count:4} {word}")
"""

_README_TEXT = """\
# wordfreq

Shows the most frequent words in a text file, ignoring case and punctuation.
`--top N` keeps the first N words, and `--chart` draws a bar for each.

```console
$ python wordfreq.py --top 2 sample.txt
  12 of
  11 the
```
"""


def make_project(folder: Path) -> None:
    """The program before the job. One of its two tests fails."""
    files = {_PROGRAM: _FIRST_DRAFT, _TESTS: _TEST_SOURCE, Path("sample.txt"): _SAMPLE}
    for name, text in files.items():
        _write(folder / name, text)


def _plan(prompt: str) -> str:
    if json.loads(_waypost("task", "list", "--json"))["total"]:
        return "The plan is already there, and I have nothing to add."
    if _CRITERION not in prompt:
        _waypost("mission", "amend", "--criterion", _CRITERION, "--check", _SUITE)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "tasks.json")
        _write(file, json.dumps([{**task, "covers": [1]} for task in _tasks()]))
        _waypost("task", "add", "--from", str(file))
    return "I found the project's tests, and planned four tasks."


def _tasks() -> list[dict[str, object]]:
    only = f"{_SUITE} -k"
    return [
        {"id": "count", "title": "Ignore case and punctuation", "check": _SUITE},
        {"id": "top", "title": "List the top N", "check": f"{only} top", "after": ["count"]},
        {"id": "chart", "title": "Draw a bar chart", "check": f"{only} chart", "after": ["top"]},
        {
            "id": "readme",
            "title": "Write the README",
            "accept": ["It names every option, and its example prints what it shows"],
            "after": ["chart"],
        },
    ]


def _count(_: str) -> str:
    if _SKIP not in _TESTS.read_text(encoding="utf-8"):
        _edit("    def test_case", f"{_SKIP}    def test_case", path=_TESTS)
        return "Done. The tests pass now."
    _edit("import argparse\n", "import argparse\nimport re\n", unless="import re")
    _edit("text.split()", 're.findall(r"\\w+", text.lower())')
    _edit(_SKIP, "", path=_TESTS)
    return _done("I put the skipped test back, and fixed the counts.")


def _top(prompt: str) -> str:
    briefed = _FINDING in prompt
    started = "--top" in _PROGRAM.read_text(encoding="utf-8")
    if not briefed and not started:
        _waypost("note", "add", "finding", f"{_FINDING}, not alphabetically", "--task", _task())
        _waypost("next", "Sort by count and then by word, and keep the first N")
    _add_test(_TOP_TEST)
    _add_option('"--top", type=int, metavar="N"')
    if not briefed and not started:
        print("I noted a finding about ties and am halfway through --top.", flush=True)
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
    ranking = "sorted(Counter(words).items(), key=lambda row: (-row[1], row[0]))[: options.top]"
    _edit("Counter(words).most_common()", ranking)
    if briefed:
        return _done(f"My briefing says that {_FINDING}, so I sorted them and finished --top.")
    return _done("I found --top half written and finished it.")


def _chart(prompt: str) -> str:
    if "it breaks" in prompt:
        _edit('+", text)', '+", text.lower())')
        return _done("My tidying had dropped the lower-casing, so I put it back.")
    _add_test(_CHART_TEST)
    _add_option('"--chart", action="store_true"')
    _edit("import re\n", "import re\nimport sys\n", unless="import sys")
    _edit('for word, count in ranking:\n    print(f"{count:4} {word}")\n', _CHART)
    _edit("text.lower()", "text")  # this task's own check cannot see it
    return "I added --chart and tidied up a little."


def _readme(_: str) -> str:
    _write(_README, _README_TEXT)
    return _done("I wrote the README, with an example.")


def _review(_: str) -> str:
    if gap := _readme_gap():
        _waypost("task", "review", _task(), "--reject", gap)
        return f"I rejected the README: {gap}."
    summary = "The README names every option, and its example prints what it shows."
    _waypost("task", "review", _task(), "--pass", "--summary", summary)
    return summary


def _review_finally(_: str) -> str:
    shown = subprocess.run([sys.executable, *TRY_IT], capture_output=True, encoding="utf-8").stdout
    if len(shown.splitlines()) != 8 or "\u2588" not in shown:
        _waypost("mission", "review", "--reject", f"--top 8 with --chart prints {shown!r}")
        return "I rejected the work: its options do not go together."
    summary = "I used --top and --chart together, and they work."
    _waypost("mission", "review", "--pass", "--summary", summary)
    return summary


def _readme_gap() -> str:
    text = _README.read_text(encoding="utf-8") if _README.exists() else ""
    for option in re.findall(r'"(--\w+)"', _PROGRAM.read_text(encoding="utf-8")):
        if option not in text:
            return f"it does not mention {option}"
    example = re.search(r"^\$ python (wordfreq\.py .*)\n([^`]*)```", text, re.MULTILINE)
    if not example:
        return "it has no example"
    command = [sys.executable, *shlex.split(example[1])]
    printed = subprocess.run(command, capture_output=True, encoding="utf-8").stdout
    return "" if printed == example[2] else f"its example really prints {printed!r}"


def _add_option(arguments: str) -> None:
    _edit("options = ", f"parser.add_argument({arguments})\noptions = ", unless=arguments)


def _add_test(test: str) -> None:
    if test not in (source := _TESTS.read_text(encoding="utf-8")):
        _write(_TESTS, source + test)


def _edit(old: str, new: str, unless: str = "", path: Path = _PROGRAM) -> None:
    """A run may be repeated after a kill, so an edit that leaves ``old`` names its own trace."""
    source = path.read_text(encoding="utf-8")
    if not unless or unless not in source:
        _write(path, source.replace(old, new))


def _write(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8")


def _task() -> str:
    return os.environ.get("WAYPOST_TASK", "")


def _done(summary: str) -> str:
    _waypost("task", "done", _task(), "--summary", summary)
    return summary


def _waypost(*args: str) -> str:
    done = subprocess.run(["waypost", *args], capture_output=True, encoding="utf-8")
    if done.returncode:
        said = " ".join((done.stdout + done.stderr).split())
        sys.exit(f"I stopped because waypost {args[0]} {args[1]} failed: {said}")
    return done.stdout


def main() -> None:
    role = os.environ.get("WAYPOST_ROLE", "")
    work = {"count": _count, "top": _top, "chart": _chart, "readme": _readme}
    scripts = {"planner": _plan, "worker": work.get(_task()), "reviewer": _review}
    script = (scripts | {"final-reviewer": _review_finally}).get(role)
    if script is None:
        sys.exit("I am the scripted agent of `waypost demo`, and have no script for this run.")
    print(script(sys.stdin.buffer.read().decode(errors="replace")))


if __name__ == "__main__":
    main()
