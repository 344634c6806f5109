import os
import signal
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """A folder's tests go to one worker, so that two do not compile the same kernels at once."""
    if config.pluginmanager.hasplugin("xdist"):
        for item in items:
            item.add_marker(pytest.mark.xdist_group(item.path.relative_to(ROOT).parts[1]))


@pytest.fixture(scope="session", autouse=True)
def _hear_ctrl_c():
    """A process that a shell starts in the background ignores the signal that tests send."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, which is not part of the project."""
    folder = Path(os.environ.get("VALUEFN_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        reason = f"no public data at {folder}; set VALUEFN_DATA"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    return folder


@pytest.fixture(scope="session")
def root():
    return ROOT
