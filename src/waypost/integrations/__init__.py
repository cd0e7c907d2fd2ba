"""Waypost inside an agent's host: the hooks, installing them, and the doctor."""
