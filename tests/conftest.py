import pytest

import kalmansac as ks


@pytest.fixture(scope="session")
def compiled():
    """Compile first, so that no test sees the notice or pays for it in a subprocess."""
    ks.precompile()


def pytest_collection_modifyitems(items):
    """The offline library's tests need no filter, so a second worker can start on them at once."""
    for item in items:
        if item.path.parent.name == "tests":
            item.fixturenames.insert(0, "compiled")
    items.sort(key=lambda item: "compiled" in item.fixturenames)
