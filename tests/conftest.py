import pytest

import kalmansac as ks


@pytest.fixture(scope="session", autouse=True)
def compiled():
    """Compile first, so that no test sees the notice or pays for it in a subprocess."""
    ks.KalmanSAC(ks.motion.RandomWalk(1, 1.0)).forecast(0)
