"""Helpers that know nothing of missions: errors, text, files, git and processes."""
