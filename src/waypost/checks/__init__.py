"""Running checks, and tying their results to the content of the files."""
