"""Every test gets its own HOME, PATH and git identity, and none of the caller's variables."""

import os
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
from hypothesis import settings
from support import CHECKOUT, OUTER_ENVIRONMENT
from support.project import Project
from support.scripted_judge import judge  # noqa: F401 (a fixture)

from waypost.store.local import LocalStore

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("quick")

TOOLS = (
    "sh git cat echo env grep ls mkdir rm sed sleep sort touch true false yes head wc cp mv setsid"
)


@pytest.fixture(scope="session")
def tools(tmp_path_factory):
    """A PATH with only these programs, so that no agent installed on this machine is found."""
    programs = tmp_path_factory.mktemp("tools")
    for name in TOOLS.split():
        if path := shutil.which(name, path=OUTER_ENVIRONMENT["PATH"]):
            (programs / name).symlink_to(path)
    for name, arguments in {"python3": "", "waypost": "-m waypost"}.items():
        (programs / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" {arguments} "$@"\n')
        (programs / name).chmod(0o755)
    return programs


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch, tools):
    home = tmp_path_factory.mktemp("home")
    (home / ".gitconfig").write_text(
        "[user]\nname = Test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n"
    )
    for name in list(os.environ):
        if not name.startswith("PYTEST_"):
            monkeypatch.delenv(name)
    environment = {"HOME": home, "PATH": tools, "USER": "person", "GIT_CONFIG_NOSYSTEM": 1}
    for name, value in {**environment, "LANG": "C.UTF-8", "TMPDIR": home}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("WAYPOST_ALLOW_WRITE", str(home))  # where scripted agents keep their notes
    monkeypatch.chdir(home)


@pytest.fixture(scope="session")
def postgres():
    """One server for the session, or for each process of a parallel one."""
    from support import postgres_server

    if not postgres_server.INITDB:
        pytest.skip("PostgreSQL's initdb is not installed")
    server = postgres_server.Server()
    yield server
    server.remove()


@pytest.fixture
def database(postgres, isolated, monkeypatch):
    """Gives the test an empty database, in which each workspace that it makes is then kept."""
    url = postgres.new_database()
    monkeypatch.setenv("WAYPOST_DATABASE_URL", url)
    return url


@pytest.fixture(autouse=True)
def backend(request, isolated):
    name = getattr(request, "param", "sqlite")
    if name == "postgres":
        request.getfixturevalue("database")
    return name


@pytest.fixture
def folder(tmp_path):
    """An empty folder, outside git, with a space and CJK in its name."""
    root = tmp_path.resolve() / "my 项目"
    root.mkdir()
    return Project(root)


@pytest.fixture
def project(folder):
    """A git repository with one commit, and no workspace yet."""
    folder.git("init", "-q")
    folder.write("README.md", "A project.\n")
    folder.commit("Begin")
    return folder


@pytest.fixture
def wp(project):
    """The Python API, acting as ``person`` on a new mission called ``m`` in ``project``."""
    with project.api() as api:
        api.mission_start(goal="Ship the thing", id="m")
        yield api


@pytest.fixture
def skip_minutes(monkeypatch):
    """Moves the workspace's clock on."""
    skipped = []

    def now(*_):
        return time.time() + 60 * sum(skipped)

    monkeypatch.setattr(LocalStore, "now", now)
    utime = os.utime  # a holder's last command is the time of a file
    monkeypatch.setattr(os, "utime", lambda path, *_, **__: utime(path, (now(), now())))
    return skipped.append


@pytest.fixture
def chromium(monkeypatch):
    """The path of a launcher for the system's Chromium, which is also put in CHROMIUM."""
    pytest.importorskip("playwright")
    if not (path := shutil.which("chromium", path=OUTER_ENVIRONMENT["PATH"])):
        pytest.skip("chromium is not installed")
    # Debian's launcher needs the system's tools, and Chromium a short path for its socket.
    launcher = Path.home() / "chromium"
    launcher.write_text(f'#!/bin/sh\nPATH={os.defpath} TMPDIR=/tmp exec "{path}" "$@"\n')
    launcher.chmod(0o755)
    monkeypatch.setenv("CHROMIUM", str(launcher))
    return launcher


@pytest.fixture
def runners(request, tmp_path_factory, monkeypatch):
    """Puts real test runners on PATH. Those of JavaScript come from `make runners`."""
    names, folders = ["make", "node", "npm"], [CHECKOUT / ".runners" / "node_modules" / ".bin"]
    if request.node.get_closest_marker("slow_runners"):
        names += ["go", "cargo", "mvn", "gradle"]
        folders += os.defpath.split(os.pathsep)  # their launchers and linkers need the system's
        home = Path(OUTER_ENVIRONMENT["HOME"])
        monkeypatch.setenv("RUSTUP_HOME", OUTER_ENVIRONMENT.get("RUSTUP_HOME", f"{home}/.rustup"))
        monkeypatch.setenv("GOCACHE", str(CHECKOUT / ".runners" / "go-cache"))
    programs = tmp_path_factory.mktemp("runners")
    for name in names:
        if not (path := shutil.which(name, path=OUTER_ENVIRONMENT["PATH"])):
            pytest.skip(f"{name} is not installed")
        (programs / name).symlink_to(path)
    if not folders[0].is_dir():
        pytest.skip("Jest, Vitest and Mocha are not installed; run `make runners`")
    (programs / "pytest").symlink_to(Path(sys.executable).with_name("pytest"))
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, [os.environ["PATH"], programs, *folders])))


@pytest.fixture(scope="session")
def corpus():
    """Other people's real plan files, which are kept beside the checkout and never in it."""
    path = CHECKOUT.parent / "shared" / "corpus"
    if not path.is_dir():
        pytest.skip("the corpus of real plan files is not beside this checkout")
    return path


def pytest_addoption(parser):
    parser.addoption("--all-hosts", action="store_true", help="also test Gemini CLI and OpenCode")
    parser.addoption("--postgres", action="store_true", help="run on PostgreSQL all that can be")
    parser.addoption("--soak", action="store_true", help="also run the tests that take minutes")
    parser.addoption("--tools", help="also test with the gh, glab, uv and pnpm in this folder")
    parser.addoption("--all-runners", action="store_true", help="also Go, Cargo, Maven and Gradle")
    parser.addoption("--gguf", help="also test the judge with llama-server and this model")


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and so would each command that a test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "all_hosts: run only by `make test-hosts`")
    config.addinivalue_line("markers", "real_model: run only by `make test-model`")
    config.addinivalue_line("markers", "real_tools: run only by `make test-tools`")
    config.addinivalue_line("markers", "slow_runners: run only by `make test-runners`")
    config.addinivalue_line("markers", "system: run by `make test-system`, and not by `make test`")
    config.addinivalue_line("markers", "soak: run only by `make soak`")
    config.addinivalue_line(
        "markers", "slow: begun first, so that no process is left alone with it"
    )
    config.addinivalue_line("markers", "both_backends: run on SQLite and on PostgreSQL")
    config.addinivalue_line("markers", "local_only(reason): never run on PostgreSQL")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Many tests mostly wait, so a small machine is given more processes than it has cores."""
    return max(4, os.cpu_count() or 1)


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker
    if marker("local_only") or "postgres" in metafunc.fixturenames:
        return
    if metafunc.config.getoption("--postgres") and "folder" in metafunc.fixturenames:
        metafunc.parametrize("backend", ["postgres"], indirect=True)
    elif marker("both_backends") and "folder" in metafunc.fixturenames:
        metafunc.parametrize("backend", ["sqlite", "postgres"], indirect=True)


def pytest_collection_modifyitems(config, items):
    """Leave these out rather than skip them, since a skip fails CI."""
    for item in filter(_is_system_test, items):
        item.add_marker("system")
    items.sort(key=lambda item: not item.get_closest_marker("slow"))
    optional = {"--all-hosts": "all_hosts", "--gguf": "real_model", "--soak": "soak"}
    optional |= {"--tools": "real_tools", "--all-runners": "slow_runners"}
    for option, marker in optional.items():
        if not config.getoption(option):
            unwanted = [item for item in items if item.get_closest_marker(marker)]
            config.hook.pytest_deselected(items=unwanted)
            items[:] = [item for item in items if item not in unwanted]
    if config.getoption("--postgres"):
        config.hook.pytest_deselected(items=[item for item in items if not _has_database(item)])
        items[:] = filter(_has_database, items)


def _is_system_test(item):
    needs_program = {"chromium", "runners"} & {*item.fixturenames} or _has_database(item)
    return needs_program or item.path.parent.name == "system" or item.get_closest_marker("slow")


def _has_database(item):
    chosen = item.callspec.params if hasattr(item, "callspec") else {}
    return chosen.get("backend") == "postgres" or "postgres" in item.fixturenames


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """CI installs all that the tests need, so a skip there is a failure. It has no corpus."""
    report = yield
    skipped = report.skipped and not hasattr(report, "wasxfail")
    if skipped and "corpus" not in getattr(item, "fixturenames", ()):
        _refuse_skip(report)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    if report.skipped:
        _refuse_skip(report)
    return report


def _refuse_skip(report):
    if OUTER_ENVIRONMENT.get("WAYPOST_TEST_EVERYTHING"):
        report.outcome = "failed"
        report.longrepr = f"WAYPOST_TEST_EVERYTHING allows no skip. {report.longrepr[2]}"
