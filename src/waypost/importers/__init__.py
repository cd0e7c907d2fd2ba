"""Importing other tools' plans and state.

``registry`` picks a reader, which turns a ``source`` into the shapes in ``model``. ``apply`` writes
those to the workspace, and ``match`` finds what an earlier import made. The rest are the readers
and what they share.
"""
