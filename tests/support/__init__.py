"""What the tests share: scratch projects, scripted agents and models, and servers."""

import os
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
PAYLOADS = CHECKOUT / "tests" / "payloads"
WORKSPACES = CHECKOUT / "tests" / "workspaces"
# Read before each test's environment is emptied.
OUTER_ENVIRONMENT = dict(os.environ)
