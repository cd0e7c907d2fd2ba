"""The probe for pytest and unittest, which every Python that a check starts finds on its path.

It also turns editable installs of another tree to this one.
It runs in the project's Python, so it imports nothing of Waypost's and keeps to old syntax.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HERE = os.path.dirname(__file__)
_MOVES = os.environ.get("WAYPOST_PROBE_MOVES", "").split("\n")


class Report:
    """Making one takes the probe out of the environment, so a run inside a test goes unreported."""

    def __init__(self) -> None:
        import time

        self.root = os.environ.pop("WAYPOST_PROBE_ROOT", "")
        self._folder = os.environ.pop("WAYPOST_PROBE", "")
        self._path = os.path.join(self._folder, f"{time.time():.6f}-{os.getpid()}.jsonl")
        self._process = os.getpid()
        path = os.environ.pop("PYTHONPATH", "").split(os.pathsep)
        if not any(_MOVES):  # which a program that a test starts needs too
            path = [part for part in path if part != _HERE]
        if path and path != [""]:
            os.environ["PYTHONPATH"] = os.pathsep.join(path)
        self._write([("", "begun")])

    def close(self, outcomes: "dict[str, str]", is_whole: bool) -> None:
        if os.getpid() == self._process:
            self._write([*outcomes.items(), *([("", "finished")] if is_whole else [])])
            os.environ.update(WAYPOST_PROBE=self._folder, WAYPOST_PROBE_ROOT=self.root)

    def _write(self, rows: "list[tuple[str, str]]") -> None:
        import json

        try:
            os.makedirs(self._folder, exist_ok=True)
            with open(self._path, "a", encoding="ascii") as file:
                file.writelines(json.dumps(row) + "\n" for row in rows)
        except OSError:  # as in a sandbox. The tests run all the same
            pass


class PytestPlugin:
    def __init__(self) -> None:
        self._report: Report | None = None
        self._outcomes: dict[str, str] = {}
        self._is_whole = True

    def pytest_sessionstart(self, session: "Any") -> None:
        config = session.config
        self._folder = str(getattr(config, "rootpath", None) or config.rootdir)
        if os.environ.get("WAYPOST_PROBE") and not hasattr(config, "workerinput"):
            self._report = Report()

    def pytest_collectreport(self, report: "Any") -> None:
        if not report.passed and report.nodeid:
            self._outcomes[report.nodeid] = "broken" if report.failed else "skipped"

    def pytest_deselected(self, items: "Any") -> None:
        self._outcomes.update((item.nodeid, "deselected") for item in items)

    def pytest_runtest_logreport(self, report: "Any") -> None:
        earlier, outcome = self._outcomes.get(report.nodeid), report.outcome
        if hasattr(report, "wasxfail"):
            outcome = "expected to fail"
        elif report.passed and report.longrepr:  # a hook has rewritten a failure
            outcome = "failed"
        elif report.passed and earlier in ("rerun", "flaky"):
            outcome = "flaky"
        if earlier != "failed" and (report.when == "call" or outcome not in ("passed", "flaky")):
            self._outcomes[report.nodeid] = outcome

    def pytest_keyboard_interrupt(self) -> None:
        self._is_whole = False

    def pytest_sessionfinish(self, session: "Any") -> None:
        if self._report:
            inner = os.path.relpath(os.path.realpath(self._folder), self._report.root)
            prefix = "" if inner == "." else inner.replace(os.sep, "/") + "/"
            outcomes = {prefix + name: outcome for name, outcome in self._outcomes.items()}
            self._report.close(outcomes, self._is_whole and not session.shouldfail)

    # A project's own hook may end the process.
    vars(pytest_sessionfinish)["pytest_impl"] = {"tryfirst": True}


def _watch_pytest(config: "Any") -> None:
    """Not as an installed plugin, which pip and pytest's header would show."""
    start = config.PytestPluginManager.__init__

    def start_with_probe(manager: "Any") -> None:
        start(manager)
        manager.register(PytestPlugin(), "waypost-probe")

    config.PytestPluginManager.__init__ = start_with_probe


def _watch_unittest(runner: "Any") -> None:
    run = runner.TextTestRunner.run

    def run_with_probe(self: "Any", suite: "Any") -> "Any":
        if not os.environ.get("WAYPOST_PROBE"):
            return run(self, suite)
        report, outcomes, make_result = Report(), {}, self._makeResult

        def make_watched_result() -> "Any":
            result = make_result()
            start = result.startTest

            def start_test(test: "Any") -> "Any":
                outcomes[_unittest_name(test)] = "passed"
                return start(test)

            result.startTest = start_test
            return result

        self._makeResult = make_watched_result
        result = run(self, suite)
        skipped = [test for test, _ in result.skipped if not _is_subtest(test)]
        for outcome, tests in (
            ("skipped", skipped),
            ("expected to fail", [test for test, _ in result.expectedFailures]),
            ("expected to fail", result.unexpectedSuccesses),
            ("failed", [test for test, _ in result.failures + result.errors]),
        ):
            for test in tests:
                is_group = type(test).__name__ in ("_FailedTest", "_ErrorHolder")
                is_broken = is_group and outcome == "failed"
                outcomes[_unittest_name(test)] = "broken" if is_broken else outcome
        report.close(outcomes, not result.shouldStop)
        return result

    runner.TextTestRunner.run = run_with_probe


def _is_subtest(test: "Any") -> bool:
    return type(test).__name__ == "_SubTest"


def _unittest_name(test: "Any") -> str:
    """A module or class that could not be loaded or set up goes by its own name."""
    name: str = (test.test_case if _is_subtest(test) else test).id()
    if name.startswith("unittest.loader."):
        return name.split(".", 3)[-1]
    if name.startswith(("setUp", "tearDown")) and name.endswith(")"):
        name = name.partition("(")[2][:-1]
    script = os.path.splitext(os.path.basename(sys.argv[0]))[0]
    return script + name[len("__main__") :] if name.startswith("__main__") else name


class Finder:
    """Waits for a runner to be imported, so that any other Python program pays nothing."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        watchers = {"_pytest.config": _watch_pytest, "unittest.runner": _watch_unittest}
        if name not in watchers:
            return None
        from importlib.machinery import PathFinder, SourceFileLoader

        class Loader(SourceFileLoader):
            def exec_module(self, module: "Any") -> None:
                super().exec_module(module)
                watchers[name](module)

        spec = PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = Loader(name, spec.loader.path)
        return spec


def _move_installs() -> None:
    """Coming first on the path is not enough: a module that was deleted here is still there."""
    moves = {_MOVES[index - 1]: _MOVES[index] for index in range(1, len(_MOVES), 2)}

    def moved_package(path: str) -> str:
        real = os.path.realpath(path)
        above = [folder for folder in moves if real.startswith(folder + os.sep)]
        return moves[above[0]] + real[len(above[0]) :] if above else path

    sys.path[:] = [moves.get(os.path.realpath(folder), folder) for folder in sys.path]
    for name, finder in list(sys.modules.items()):
        if name.startswith("__editable__"):  # setuptools' import hook
            for package, path in getattr(finder, "MAPPING", {}).items():
                finder.MAPPING[package] = moved_package(path)
            for folders in getattr(finder, "NAMESPACES", {}).values():
                folders[:] = map(moved_package, folders)


def _step_aside() -> None:
    """Load the ``sitecustomize`` that this one hides, if there is one."""
    sys.path[:] = [folder for folder in sys.path if folder != _HERE]
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        pass
    finally:
        sys.modules.setdefault(__name__, own)


sys.meta_path.insert(0, Finder())
if any(_MOVES):
    _move_installs()
_step_aside()
