"""Importing other tools' plans and state.

``registry`` picks a reader, which turns a ``source`` into the shapes in ``model``. ``apply`` writes
those to the workspace, and ``match`` finds what an earlier import made. ``runnable`` is what a job
needs of all that. The rest are the readers and what they share.
"""
