import os
from pathlib import Path

import pytest

# Tests run side by side. Threads of torch and BLAS that wait for a busy core make them many times slower.
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public reads and references, which is not part of the repository."""
    if not os.environ.get("RISER_DATA"):
        pytest.skip("needs real reads: set RISER_DATA to the folder described in docs/data.md")
    return Path(os.environ["RISER_DATA"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def no_inherited_settings():
    """These would override a test's own settings, and point it at the user's daemon and journals."""
    for name in [name for name in os.environ if name.startswith("RISER_") and name != "RISER_DATA"]:
        del os.environ[name]


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the indexes of test references out of the user's own cache."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def no_settings_of_the_user():
    """The environment overrides every other setting, so tests would write to the user's own state folder."""
    for name in [name for name in os.environ if name.startswith("RISER_") and name != "RISER_DATA"]:
        del os.environ[name]
