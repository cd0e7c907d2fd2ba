"""install and uninstall. No host runs here."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from waypost import Waypost
from waypost.hosts.cards import SKILL_NAME, skill_files, subagent_files
from waypost.integrations import host_files
from waypost.integrations.host_files import HOSTS, hook_line, in_hook_line, own_command
from waypost.util.errors import WaypostError

ALL = list(HOSTS)
SKILL = f".agents/skills/{SKILL_NAME}/SKILL.md"
THEIRS = {"hooks": [{"type": "command", "command": "lint"}]}


def snapshot(*roots):
    return {
        path: (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for root in (*roots, Path.home())
        for path in root.rglob("*")
    }


def load(project, name):
    return json.loads((project.root / name).read_text(encoding="utf-8"))


def forget():
    shutil.rmtree(Path.home() / ".local")


def test_the_plan_changes_nothing(project):
    (Path.home() / ".codex").mkdir()
    before = snapshot(project.root)
    text = project.cli("install").stdout
    assert "create .codex/hooks.json" in text and "add --execute" in text
    assert "Hooks need review" in text and "claude" not in text
    assert snapshot(project.root) == before


def test_with_no_host_it_asks_for_one(project):
    assert "--host claude" in project.cli("install", "--execute", code=1).stderr


def test_each_host_gets_its_own_dialect_at_the_top_of_the_repository(project):
    inner = project.write("deep/file").parent
    project.cli("install", "--execute", *(f"--host={host}" for host in ALL), cwd=inner)
    assert os.listdir(inner) == ["file"] and not (project.root / ".waypost").exists()
    server = {"command": "waypost", "args": ["mcp"]}
    assert load(project, ".mcp.json")["mcpServers"]["waypost"] == {**server, "alwaysLoad": True}
    assert load(project, "opencode.json")["mcp"]["waypost"]["command"] == ["waypost", "mcp"]
    codex = tomllib.loads((project.root / ".codex/config.toml").read_text())["mcp_servers"]
    assert "required" not in codex["waypost"] and "WAYPOST_RUN" in codex["waypost"]["env_vars"]
    for name, host, event, timeout in [
        (".claude/settings.json", "claude", "PostToolBatch", 30),
        (".codex/hooks.json", "codex", "PostToolUse", 30),
        (".codex/hooks.json", "codex", "SessionEnd", 3),
        (".gemini/settings.json", "gemini", "AfterTool", 30_000),
    ]:
        line = f"waypost hook --host {host}" + ("; exit 0" if host == "gemini" else "")
        handler = {"type": "command", "command": line, "timeout": timeout}
        assert load(project, name)["hooks"][event] == [{"hooks": [handler]}]
    cursor = load(project, ".cursor/hooks.json")
    assert cursor["version"] == 1
    assert cursor["hooks"]["stop"] == [{"command": "waypost hook --host cursor"}]
    assert (project.root / SKILL).read_text(encoding="utf-8") == skill_files()["SKILL.md"]
    assert all((project.root / ".claude" / name).exists() for name in subagent_files("claude"))
    assert project.api().install(execute=True)["changes"] == []


STYLES = st.tuples(
    st.sampled_from([None, 2, 4, "\t"]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["", "// mine\n"]),
    st.sampled_from([0o600, 0o644]),
)
CONTENTS = st.sampled_from(
    [
        {},
        {"theme": "项目", "hooks": {}, "mcp": {}},
        {"hooks": {"Stop": [THEIRS], "SessionEnd": []}},
        {"mcpServers": {"waypost": {"command": "mine"}, "other": {"command": "x"}}},
    ]
)
NAMES = st.sampled_from(
    [
        *(".mcp.json", ".claude/settings.json", ".codex/hooks.json", ".gemini/settings.json"),
        *("opencode.json", "opencode.jsonc", ".cursor/hooks.json", ".codex/config.toml", SKILL),
    ]
)


@settings(max_examples=25, phases=[Phase.generate])  # shrinking one takes minutes
@given(
    st.dictionaries(NAMES, st.tuples(CONTENTS, STYLES)),
    st.lists(st.sampled_from(ALL), min_size=1, max_size=3, unique=True),
    st.randoms(use_true_random=False),
)
def test_install_then_uninstall_is_the_identity(files, hosts, random):
    with tempfile.TemporaryDirectory() as root, Waypost(root) as api:
        for name, (content, (indent, newline, encoding, comment, mode)) in files.items():
            text = comment + json.dumps(content, indent=indent, ensure_ascii=False)
            text = '# mine\n[mcp_servers.a]\ncommand = "a"' if name.endswith("toml") else text
            (path := Path(root, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding, newline=newline)
            path.chmod(mode)
        before = snapshot()  # the temporary folder is inside HOME
        for host in hosts:
            assert api.install(host=[host], execute=True)["changes"]
        assert not api.install(host=hosts, execute=True)["changes"]
        for host in random.sample(hosts, len(hosts)):
            api.uninstall(host=[host], execute=True)
        assert snapshot() == before


@pytest.mark.parametrize("user", [False, True])
def test_uninstall_needs_no_record(folder, user):
    folder.write(".claude/settings.json", json.dumps({"hooks": {"Stop": [THEIRS]}}, indent=4))
    folder.write(".codex/config.toml", '# mine\nmodel = "m"\n')
    before = snapshot(folder.root)
    folder.api().install(host=ALL, user=user, execute=True)
    forget()
    backups = folder.api().uninstall(user=user, execute=True)["backups"]
    assert os.listdir(backups)
    forget()
    assert snapshot(folder.root) == before


def test_later_changes_survive_an_upgrade_and_uninstall(folder, monkeypatch):
    api = folder.api()
    api.install(host=["claude", "codex"], execute=True)
    hooks = load(folder, ".codex/hooks.json")
    hooks["hooks"]["Stop"].append(THEIRS)
    hooks["hooks"]["Retired"] = hooks["hooks"]["SessionStart"]
    folder.write(".codex/hooks.json", json.dumps(hooks))
    servers = load(folder, ".mcp.json")
    servers["mcpServers"]["waypost"] |= {"args": ["mcp", "--tools", "all"], "env": {"A": "1"}}
    folder.write(".mcp.json", json.dumps(servers))
    monkeypatch.setattr(host_files, "own_command", lambda: ["/new place/waypost"])
    monkeypatch.setattr(host_files, "skill_files", lambda: {"SKILL.md": "New."})
    api.install(execute=True)
    hooks = load(folder, ".codex/hooks.json")["hooks"]
    assert hooks["Stop"][0]["hooks"][0]["command"] == "'/new place/waypost' hook --host codex"
    assert hooks["Stop"][1:] == [THEIRS] and "Retired" not in hooks
    servers["mcpServers"]["waypost"]["command"] = "/new place/waypost"
    assert load(folder, ".mcp.json") == servers
    assert os.listdir((folder.root / SKILL).parent) == ["SKILL.md"]
    api.uninstall(execute=True)
    assert load(folder, ".codex/hooks.json") == {"hooks": {"Stop": [THEIRS]}}
    assert os.listdir(folder.root) == [".codex"]


def test_a_shared_skill_stays_while_a_host_needs_it(folder):
    folder.api().install(host=["codex", "gemini"], execute=True)
    folder.api().uninstall(host=["codex"], execute=True)
    assert (folder.root / SKILL).exists() and not (folder.root / ".codex").exists()


def test_links_and_modes_are_kept(folder):
    real = folder.write("dotfiles/mcp.json", "{}")
    real.chmod(0o600)
    (folder.root / ".mcp.json").symlink_to(real)
    backups = folder.api().install(host=["claude"], execute=True)["backups"]
    assert (folder.root / ".mcp.json").is_symlink() and "waypost" in real.read_text()
    assert real.stat().st_mode & 0o777 == 0o600
    assert os.stat(backups).st_mode & 0o777 == 0o700


def test_user_installs_follow_the_hosts_variables(folder, monkeypatch):
    for name in ("CODEX_HOME", "CLAUDE_CONFIG_DIR", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(folder.root / name))
    before = snapshot(folder.root)
    folder.api().install(host=["claude", "codex", "opencode"], user=True, execute=True)
    for name in ("CODEX_HOME/hooks.json", "CLAUDE_CONFIG_DIR/.claude.json"):
        assert (folder.root / name).exists()
    assert (folder.root / "XDG_CONFIG_HOME/opencode/plugins/waypost.js").exists()
    folder.api().uninstall(user=True, execute=True)
    assert snapshot(folder.root) == before


@pytest.mark.parametrize(
    ("name", "cause"), [(".gemini/settings.json", "line 1, column 2"), (".gemini", "not a folder")]
)
def test_a_refusal_comes_before_any_change(folder, name, cause):
    folder.write(name, "{,}")
    before = snapshot(folder.root)
    with pytest.raises(WaypostError, match=cause):
        folder.api().install(host=ALL, execute=True)
    assert snapshot(folder.root) == before


def test_another_waypost_on_path_is_not_taken_for_this_one(folder, monkeypatch):
    folder.write("bin/waypost", "#!/bin/sh\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder.root / "bin"))
    folder.api().install(host=["opencode"], execute=True)
    words = load(folder, "opencode.json")["mcp"]["waypost"]["command"][:-1]
    assert os.path.isabs(words[0]) and str(folder.root) not in words[0]
    plugin = (folder.root / ".opencode/plugins/waypost.js").read_text(encoding="utf-8")
    assert f"const COMMAND = {json.dumps(words)}" in plugin


def test_a_hook_line_survives_spaces_and_never_blocks_once_the_package_is_gone(folder):
    def run(words):
        line = hook_line(words, "claude")
        assert in_hook_line(line) == words
        return subprocess.run(["sh", "-c", line], capture_output=True, text=True)

    script = folder.write("it's here/waypost", '#!/bin/sh\necho "$@"\n')
    script.chmod(0o755)
    assert run([str(script)]).stdout == "hook --host claude\n"
    script.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')  # a Python without it
    assert run([str(script), "-P", "-m", "waypost"]).returncode == 1
    script.unlink()
    assert run([str(script)]).returncode == 127


@pytest.mark.parametrize("name", ["install", "uninstall"])
def test_a_loops_agent_is_refused(folder, monkeypatch, name):
    monkeypatch.setenv("WAYPOST_RUN", "run-1")
    error = folder.json(name, "--host", "claude", "--execute", code=1)["error"]
    assert error["code"] == "not_your_role" and not os.listdir(folder.root)


def test_a_server_entry_with_only_arguments_is_given_its_command(folder):
    folder.write(".mcp.json", '{"mcpServers": {"waypost": {"args": ["waypost", "mcp"]}}}')
    folder.cli("install", "--host", "claude", "--execute")
    server = load(folder, ".mcp.json")["mcpServers"]["waypost"]
    assert [server["command"], *server["args"]] == [*own_command(), "mcp"]
