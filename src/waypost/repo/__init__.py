"""The loop's git work, on the files of one working tree. It knows nothing of tasks."""
