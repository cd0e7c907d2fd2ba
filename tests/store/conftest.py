from contextlib import closing

import pytest

from waypost.store.workspace import Workspace


@pytest.fixture
def store(project, wp):
    with closing(Workspace.open(str(project.root)).store) as opened:
        yield opened
