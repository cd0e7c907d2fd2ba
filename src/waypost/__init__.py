"""Waypost keeps long AI-agent jobs on course until they are proven done."""

# The API loads on first use, so that a command pays only for what it needs.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from waypost.api import Waypost
    from waypost.mcp.server import register_mission_tools
    from waypost.util.errors import WaypostError

__version__ = "0.1.0"
__all__ = ["Waypost", "WaypostError", "__version__", "register_mission_tools"]

_HOMES = {
    "Waypost": "waypost.api",
    "WaypostError": "waypost.util.errors",
    "register_mission_tools": "waypost.mcp.server",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'waypost' has no attribute {name!r}")
    return getattr(__import__(_HOMES[name], fromlist=[name]), name)
