"""Well-known caches and Waypost's state, which are no content unless git tracks them."""

FOLDERS = (
    ".waypost",
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".hypothesis",
    ".tox",
    ".nox",
    ".venv",
    "node_modules",
    ".gradle",
    ".parcel-cache",
)
ENDINGS = (".pyc", ".egg-info", ".DS_Store", ".coverage", ".eslintcache")
PATTERNS = (*FOLDERS, *(f"*{ending}" for ending in ENDINGS))


def is_ignored(path: str) -> bool:
    return any(part in FOLDERS or part.endswith(ENDINGS) for part in path.split("/"))
