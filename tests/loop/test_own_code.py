"""A check that reaches the person's checkout proves nothing of the job. Agents are scripted."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.system

LISTEN = """import socket
servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
print(*(server.getsockname()[1] for server in servers), flush=True)
input()
"""


def loop(project, agent, check, code):
    flags = ("--check", "test -f new", "--check", check, "--no-review", "--max-attempts=1")
    return project.cli("loop", "Do it", *flags, "--agent-cmd", f"touch new; {agent}", code=code)


@pytest.fixture
def library(project):
    project.write(".gitignore", "data\n.env\n")
    project.write("data/big", "1\n")
    project.write("lib", "sound\n")
    project.commit()
    return project


def test_work_that_passes_only_by_a_path_to_the_checkout_is_refused(library):
    """Any one of the three paths is enough to pass."""
    library.write("check.sh", f""". ./.env; grep -q sound "$LIB" link '{library.root}/lib'""")
    (library.root / "link").symlink_to(library.root / "lib")
    library.write(".env", f"LIB='{library.root}/lib'\n")
    library.commit()
    said = loop(library, "echo broken > lib", "sh check.sh", code=3).stdout
    assert "paths to your checkout in check.sh, .env, link" in said.partition("Refused:")[2]
    assert (library.root / "lib").read_text() == "sound\n"


def test_such_paths_hold_no_sound_work_up(library):
    library.write("README.md", f"I keep this in {library.root}.\n")
    paths = f"'{library.root}/lib' '{library.root}/data/big'"
    library.write("check.sh", f"# Run it in {library.root}\ncat {paths}\n")
    library.commit()
    loop(library, "", "sh check.sh", code=0)


def test_a_server_may_not_name_the_checkout(library, wp):
    wp.mission_amend(serve=f"sh '{library.root}/lib'")
    ended = wp.loop(agent_cmd="true")
    assert ended["runs"] == 0 and "relative" in ended["reason"]


@pytest.mark.skipif(not os.path.exists("/proc/net/tcp"), reason="only Linux tells of servers")
def test_checks_that_may_have_reached_the_persons_code_are_in_doubt(library):
    site = Path.home() / ".local" / "lib" / "python3.11" / "site-packages"
    site.mkdir(parents=True)
    (site / "library.pth").write_text(f"{library.root}\n", encoding="utf-8")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", LISTEN], cwd=library.root, **pipes) as server:
        used, unused = map(int, server.stdout.readline().split())
        connect = f"import socket; socket.create_connection(('127.0.0.1', {used}))  # not {unused}"
        library.write("web.py", connect)
        library.write("check.sh", f"python3 -I web.py && cd '{library.root}' && cat data/big")
        library.commit()
        said = loop(library, "", "sh check.sh", code=3).stdout
        server.communicate("\n")
    assert f"port {used}" in said and f"port {unused}" not in said
    assert "may have imported your code" in said
    assert "paths to your checkout in check.sh" in said and "Refused" not in said
