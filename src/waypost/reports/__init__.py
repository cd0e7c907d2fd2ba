"""Telling a person what happened: in a terminal, on a page, by a message, or in a file."""
