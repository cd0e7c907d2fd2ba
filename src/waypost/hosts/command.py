"""Any shell command as an agent."""

import shlex

from waypost.hosts.agent import Launch, Outcome, by_exit, last_line
from waypost.hosts.tuning import ByRole
from waypost.store import config
from waypost.util.errors import usage
from waypost.util.masking import mask
from waypost.util.shell import Result
from waypost.util.text import line


class Command:
    reports_cost = False
    sandboxed = False
    keep = ""

    def __init__(self, command: str, by_role: ByRole) -> None:
        if by_role.tuning.browser:
            raise usage(
                "--browser cannot be used with --agent-cmd.",
                "Give the agent a browser in its own settings, or use --agent.",
            )
        self._command = command
        self._by_role = by_role
        self.description = by_role.describe(
            line(mask(command), 400), "a shell command, with all your rights"
        )

    def command(self, launch: Launch) -> str:
        arguments = self._by_role.arguments(launch.role)
        return f"{self._command.rstrip()} {shlex.join(arguments)}" if arguments else self._command

    def environment(self, launch: Launch) -> dict[str, str]:
        model = self._by_role.model(launch.role)
        return config.handed_down(launch.state) | ({"WAYPOST_MODEL": model} if model else {})

    def outcome(self, result: Result) -> Outcome:
        # The output has no known shape, and "rate limit" in it may be the subject of the task.
        outcome = by_exit(result, last_line(result.output))
        if outcome.kind == "crashed":
            said = line(outcome.summary, 200)
            outcome.detail += f" It last printed: {said}" if said else " It printed nothing."
        return outcome
