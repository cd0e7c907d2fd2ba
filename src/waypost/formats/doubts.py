"""What a reader had to assume or leave out."""

from waypost.util.text import listing


class Doubts:
    """One warning for each kind of doubt, so that a large file cannot bury the rare ones."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._places: dict[str, dict[str, None]] = {}

    def add(self, kind: str, place: str = "") -> None:
        self._places.setdefault(kind, {})[place] = None

    def warnings(self) -> list[str]:
        listed = ((kind, list(filter(None, places))) for kind, places in self._places.items())
        return [
            f"{self.name}: {kind}: {listing(places)}." if places else f"{self.name}: {kind}."
            for kind, places in listed
        ]
