"""The MCP server that gives an agent a browser."""

import os
import shlex
import shutil
import sys

from waypost.hosts.agent import AgentUnusable, Launch
from waypost.store import config
from waypost.store.paths import Paths

NAME = "browser"
# Its first start may have to download it.
START_SECONDS = 120


def server(launch: Launch) -> list[str]:
    """The project's ``browser_command``, or else Playwright's server."""
    if custom := config.of(Paths(launch.cwd)).browser_command:
        return shlex.split(custom)
    # A profile in memory lets workers browse side by side. Its files must not land in the work.
    options = ["--headless", "--isolated", "--output-dir", os.path.join(launch.state, "browser")]
    # Left alone, it looks for Google Chrome only.
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium and not shutil.which("google-chrome"):
        options += ["--executable-path", chromium]
    if sys.platform == "linux" and os.geteuid() == 0:
        options.append("--no-sandbox")  # Chromium does not start as root without it
    if installed := shutil.which("playwright-mcp"):
        return [installed, *options]
    if npx := shutil.which("npx"):
        return [npx, "--yes", "@playwright/mcp", *options]
    raise AgentUnusable(
        "agent_unusable",
        "--browser needs playwright-mcp or npx, and neither is on PATH.",
        "Install Node.js, or set browser_command in .waypost/config.toml.",
    )
