"""``waypost hook``: what an agent's host calls at the turning points of a session."""
