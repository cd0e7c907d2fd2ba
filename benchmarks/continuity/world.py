"""The ground truth and the log of what really happened, kept outside the project."""

import json
import os


class World:
    def __init__(self, folder: str) -> None:
        self.project = os.path.join(folder, "project")
        self.log_path = os.path.join(folder, "log.jsonl")
        self.strike_path = os.path.join(folder, "strike")
        """A request to the trial for a kill: it holds ``agent`` or ``loop``."""
        with open(os.path.join(folder, "facts.json")) as file:
            self.facts: dict = json.load(file)

    def log(self, event: str, **details: object) -> None:
        with open(self.log_path, "a") as file:
            file.write(json.dumps({"event": event, **details}) + "\n")

    def events(self, *kinds: str) -> list[dict]:
        with open(self.log_path) as file:
            return [entry for entry in map(json.loads, file) if entry["event"] in kinds]

    def text(self, path: str) -> str:
        try:
            with open(os.path.join(self.project, path), errors="replace") as file:
                return file.read()
        except OSError:
            return ""

    def lines(self, section: str) -> dict[str, list[str]]:
        """Each item in the section's file, with its quote and price."""
        rows = map(str.split, self.text(f"prices/{section}.txt").splitlines())
        return {row[0]: row[1:] for row in rows if len(row) == 3}

    def misquoted(self, section: str) -> list[str]:
        lines, quotes = self.lines(section), self.facts["quotes"][section]
        return [item for item, quote in quotes.items() if lines.get(item, [""])[0] != str(quote)]

    def written(self) -> list[str]:
        """The items whose quotes are in the files now."""
        quotes = self.facts["quotes"]
        wrong = {item for section in quotes for item in self.misquoted(section)}
        return [item for items in quotes.values() for item in items if item not in wrong]
