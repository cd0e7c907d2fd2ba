"""Driving an agent until a mission is proven complete.

Begin at ``steps``, which chooses what to do next, and ``task``, which does one task.
"""
