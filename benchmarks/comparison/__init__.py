"""Waypost beside a plain gated loop, on the same jobs and with the same SCRIPTED agents."""
