"""Shortcuts and honest jobs, with a SCRIPTED agent, through Waypost and a plain gated loop."""
