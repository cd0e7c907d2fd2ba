"""The dashboard's server. It shows records and calls commands, and holds no rules."""
