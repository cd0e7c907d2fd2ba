"""Real agent hosts, run headless and answered by a SCRIPTED model.

Only the copies in .hosts/ are run, with a scratch HOME, a dummy key and only loopback.
"""

import json
import shlex
import shutil
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import pytest

from support import CHECKOUT, OUTER_ENVIRONMENT
from support.scripted_model import PORT

PACKAGES = CHECKOUT / ".hosts" / "node_modules"
URL = f"http://127.0.0.1:{PORT}"
# $0 is Codex and "$@" is tmux. Keys are sent again until they work: early ones are dropped.
CODEX_REVIEW = """
"$@" new-session -d -x 120 -y 40 "$0" --no-daemon
for tick in {ticks}; do
    grep -q trusted_hash "$HOME/.codex/config.toml" && exit
    screen=$("$@" capture-pane -p)
    case $screen in
    *"1. Trust and continue"*) "$@" send-keys Enter ;;
    *"\u203a 2. Trust all and continue"*) "$@" send-keys Enter ;;
    *"2. Trust all and continue"*) "$@" send-keys Down ;;
    esac
    sleep 0.2
done
echo "$screen"
exit 1
""".replace("{ticks}", "tick " * 300)


def outer(program: str) -> str:
    path = shutil.which(program, path=f"{OUTER_ENVIRONMENT['PATH']}:/usr/sbin:/sbin")
    return path or pytest.skip(f"{program} is not installed")


class Host:
    name: str
    arguments: str
    variables: dict[str, str]
    full_context = 990_000
    """A count of input tokens that makes the host compact."""

    def __init__(self, project, tools):
        self.project, self.home = project, Path.home()
        self.program = PACKAGES / ".bin" / self.name
        if not self.program.exists():
            pytest.skip(f"{self.name} is not in .hosts/; run: make hosts, or make test-hosts")
        loopback = ["sh", "-c", '"$0" link set lo up && exec "$@"', outer("ip")]
        self._isolate = [outer("unshare"), "--map-root-user", "--net", *loopback]
        if subprocess.run([*self._isolate, "true"], capture_output=True).returncode:
            pytest.skip("this system allows no network namespace")
        self._log = self.home / "requests.jsonl"
        self.bin = shutil.copytree(tools, self.home / "bin", symlinks=True)
        (self.bin / self.name).symlink_to(self.program)
        for name in ("bash", "node"):
            (self.bin / name).symlink_to(outer(name))
        (self.home / "tmp").mkdir()
        self.environment = {
            "HOME": str(self.home),
            "TMPDIR": str(self.home / "tmp"),
            "PATH": str(self.bin),
            "SHELL": str(self.bin / "bash"),
            "USER": "person",
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            **self.variables,
        }
        self.configure()

    def configure(self) -> None:
        """Point the host at the scripted model."""

    def approve(self) -> None:
        """Do what the host asks of a user before it loads a project's hooks."""

    def usage_limit(self) -> list[dict]:
        """The turns that make the host's next run end at a usage limit, which soon resets."""
        raise NotImplementedError

    def resets_at(self, asked_at: float) -> float:
        """When the limit that a request met at this time is over."""
        raise NotImplementedError

    def close_temporary_folders(self) -> None:
        """Have the host's sandbox, if any, treat them like other folders."""

    def loop(self, *script, flags=(), code=0) -> dict:
        """Run the loop, which finds this host by itself."""
        command = ["waypost", "--json", "loop", *flags]
        return json.loads(self.offline(*command, script=script, code=code))

    def write(self, name: str, text: str) -> None:
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")

    def offline(self, *command, script=(), stdin="", code=0) -> str:
        """Run a command where the scripted model is all that it can reach."""
        self.write("script.json", json.dumps(list(script)))
        self._log.write_text("")
        model = [
            sys.executable,
            Path(__file__).with_name("offline.py"),
            self.home / "script.json",
            self._log,
        ]
        done = subprocess.run(
            [*self._isolate, *model, *command],
            cwd=self.project.root,
            env=self.environment,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            timeout=120,
        )
        assert code in (None, done.returncode), done.stdout + done.stderr
        return done.stdout

    def run(self, *script, prompt="Go on.", more=()) -> list[dict]:
        """One session, from the prompt to the host's exit. Returns the events that it printed."""
        command = [self.program, *self.arguments.split(), *more]
        output = self.offline(*command, script=script, stdin=prompt)
        return [json.loads(line) for line in output.split("\n") if line.startswith("{")]

    def requests(self) -> list[dict]:
        return [json.loads(line) for line in self._log.read_text(encoding="utf-8").splitlines()]

    def sent_for(self, turn) -> str:
        """The request that the model answered with this turn, in the latest session."""
        bodies = [request["body"] for request in self.requests() if request["turn"] == turn]
        assert bodies, f"The host never asked for {turn}"
        return json.dumps(bodies[0], ensure_ascii=False)


class Claude(Host):
    name = "claude"
    arguments = (
        "-p --output-format stream-json --verbose "
        "--permission-mode acceptEdits --allowedTools Bash,mcp__waypost"
    )
    variables = {
        "ANTHROPIC_API_KEY": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
    }

    def usage_limit(self):
        # Only a subscription has such limits.
        self.environment["CLAUDE_CODE_OAUTH_TOKEN"] = self.environment.pop("ANTHROPIC_API_KEY")
        limit = {"status": "rejected", "reset": "NOW+3", "representative-claim": "five_hour"}
        headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items()}
        return [{"error": {"status": 429, "headers": headers}}]

    def resets_at(self, asked_at):
        return int(asked_at) + 3


class Codex(Host):
    name = "codex"
    arguments = "exec --json -s workspace-write -c approval_policy=never"
    variables = {"SCRIPTED_KEY": "dummy"}
    full_context = 270_000

    def configure(self):
        self.write(
            ".codex/config.toml",
            'model_provider = "scripted"\n'
            "check_for_update_on_startup = false\n"
            "analytics.enabled = false\n"
            # The scripted model calls a tool at once, before a server has had time to start.
            "mcp_optional_startup_grace_ms = 60000\n"
            "[model_providers.scripted]\n"
            f'name = "scripted"\nbase_url = "{URL}/v1"\nenv_key = "SCRIPTED_KEY"\n',
        )
        # Its commands run in a login shell, where the system's profile replaces PATH.
        self.write(".bash_profile", f"PATH={shlex.quote(str(self.bin))}\n")

    def usage_limit(self):
        # It names only the minute of the reset, so pick a time zone where that minute ends soon.
        self._reset = reset = int(time.time()) + 7
        behind = (reset - 12 * 3600) % 86400
        self.environment["TZ"] = f"TEST{timedelta(seconds=behind)}"
        error = {"type": "usage_limit_reached", "plan_type": "plus", "resets_at": reset - 1}
        return [{"error": {"status": 429, "body": {"error": error}}}]

    def resets_at(self, asked_at):
        return self._reset

    def close_temporary_folders(self):
        with (self.home / ".codex" / "config.toml").open("a") as file:
            file.write("[sandbox_workspace_write]\n")
            file.write("exclude_slash_tmp = true\nexclude_tmpdir_env_var = true\n")

    def approve(self):
        """Answer its two questions in its own terminal interface, as a user does."""
        tmux = [outer("tmux"), "-S", self.home / "tmux"]
        # With process ids of their own, tmux and Codex end when the script does.
        contained = [outer("unshare"), "--pid", "--fork", "--kill-child"]
        self.offline(*contained, "sh", "-ec", CODEX_REVIEW, self.program, *tmux)


class Gemini(Host):
    name = "gemini"
    arguments = "-m gemini-2.5-pro -o stream-json --approval-mode yolo"
    variables = {
        "GEMINI_API_KEY": "dummy",
        "GOOGLE_GEMINI_BASE_URL": URL,
        "GEMINI_MODEL": "gemini-2.5-pro",
    }

    def configure(self):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False},
        }
        self.write(".gemini/settings.json", json.dumps(settings))

    def approve(self):
        trusted = {str(self.project.root): "TRUST_FOLDER"}
        self.write(".gemini/trustedFolders.json", json.dumps(trusted))


class OpenCode(Host):
    name = "opencode"
    arguments = "run --format json -m anthropic/claude-sonnet-4-5"
    variables = {
        f"OPENCODE_DISABLE_{feature}": "1"
        for feature in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    }

    def configure(self):
        provider = {"anthropic": {"options": {"baseURL": f"{URL}/v1", "apiKey": "dummy"}}}
        settings = {"provider": provider, "model": "anthropic/claude-sonnet-4-5"}
        self.write(".config/opencode/opencode.json", json.dumps(settings))

    def approve(self):
        """With a plugin, it waits for npm until each of its folders has the plugin package."""
        wanted = {"dependencies": {"@opencode-ai/plugin": "*"}}
        for folder in (self.home / ".config" / "opencode", self.project.root / ".opencode"):
            (folder / "node_modules").symlink_to(PACKAGES)
            (folder / "package.json").write_text(json.dumps(wanted))
            (folder / "package-lock.json").write_text(json.dumps({"packages": {"": wanted}}))
        # Its first start adds a .gitignore and a "$schema" to the project, with or without us.
        self.offline(self.program, "debug", "config")


HOSTS = {"claude": Claude, "codex": Codex, "gemini": Gemini, "opencode": OpenCode}


def on(*names):
    extra = {"gemini": pytest.mark.all_hosts, "opencode": pytest.mark.all_hosts}
    cases = [pytest.param(name, marks=extra.get(name, ())) for name in names]
    return pytest.mark.parametrize("host", cases, indirect=True)
