"""The mission's set-up command and development server, as the loop keeps them up for its agents."""

from waypost.checks import ports
from waypost.checks.server import App, Commands, Host, Server, SetupFailed, heartbeat_of, log_of
from waypost.records.plan import Mission
from waypost.store.workspace import Workspace
from waypost.util.text import line


class ProjectSetup:
    def __init__(self, ws: Workspace, mission: Mission) -> None:
        self._ws = ws
        self._mission = mission
        self._set_up_only = Server(ws)
        self._host: Host | None = None
        self._down: SetupFailed | None = None

    def prepare(self) -> None:
        """Set up and serve, unless that was done on these very files.

        A server that does not start raises nothing here, since making or repairing it may be the
        agent's work. ``note`` tells the agent, and every check raises until it starts.
        """
        ws, commands = self._ws, Commands.of(self._ws, self._ws.reread(self._mission))
        if commands.serve:
            self._set_up_only.stop()
            self._serve(commands)
            return
        if self._host or not commands.setup:
            self.clear()
        if commands.setup:
            if not self._set_up_only.instance:
                self._set_up_only.stop()
                self._set_up_only.choose_port(heartbeat_of(ws))
            self._set_up_only.ensure(commands, heartbeat_of(ws))

    def _serve(self, commands: Commands) -> None:
        self._down = None
        with App(self._ws) as app:
            app.take_turn()
            if not self._host or not self._host.is_open:
                self._host = Host(self._ws)
            try:
                app.ensure(commands)
            except SetupFailed as failure:
                if failure.cause != "server":
                    raise
                self._down = failure

    def clear(self) -> None:
        """End the server, and whatever the set-up command started."""
        self._set_up_only.stop()
        if self._host:
            self._host.close()
        self._host = self._down = None

    def variables(self) -> dict[str, str]:
        """For the agent's environment. Ask after ``prepare``, which may have to change the port."""
        return {ports.VARIABLE: str(ports.of(self._ws.paths))}

    def note(self) -> str:
        """For the agent's assignment. Empty if the mission has no server."""
        ws, mission = self._ws, self._ws.reread(self._mission)
        if not mission.serve:
            return ""
        port = ports.of(ws.paths)
        serves = f"Waypost serves the app with `{line(mission.serve, 300)}`"
        if not self._host:
            return (
                f"{serves} for every check, and no check runs until that works: "
                f"if there is no app yet, the first task must create it. "
                f"Checks should reach it through ${ports.VARIABLE}, unless its port is fixed."
            )
        where = f"http://localhost:{port}" if ports.answers(port) else "the port that it names"
        state = (
            f"The server is down, and no task can be accepted until it starts. {self._down.message}"
            if self._down
            else f"It is up at {where}, and logs to {log_of(ws, port)}"
        )
        return (
            f"{serves} (${ports.VARIABLE} is {port}), and restarts it for checks. "
            "Do not start or stop it yourself. To restart it on your latest code and run your "
            f"check, without finishing: waypost verify TASK --all\n{state}"
        )
