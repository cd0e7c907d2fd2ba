"""The loop's git work: committing accepted changes, and putting rejected ones aside."""

from waypost.loop.git_files.committing import CommitRefused, Committing
from waypost.loop.git_files.repository import Policy, is_folder, resolve
from waypost.loop.git_files.shelving import Shelving

__all__ = ["CommitRefused", "GitFiles", "Policy", "is_folder", "resolve"]


class GitFiles(Committing, Shelving):
    """The files of one working tree, all of it, although the workspace may be in a subfolder."""
