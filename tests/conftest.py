import pytest

import meshdsl as md
from tests.programs.refusals import Refusals


@pytest.fixture(scope="session", autouse=True)
def _cache_of_the_session(tmp_path_factory):
    """Neither the tests nor the processes that they start may touch the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MESHDSL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _no_terminal(monkeypatch):
    """Tables would be wrapped to the width that pytest hands to its workers."""
    monkeypatch.delenv("COLUMNS", raising=False)


@pytest.fixture
def attempt():
    """For fuzzing: calls a reader, and gives None if it refuses. The test fails unless enough got through."""
    accepted = []

    def call(read, *args):
        try:
            result = read(*args)
        except md.Error:
            accepted.append(False)
            return None
        accepted.append(True)
        return result

    yield call
    assert sum(accepted) >= 0.05 * len(accepted), f"only {sum(accepted)} of {len(accepted)} inputs were read"


@pytest.fixture(scope="module")
def refusals():
    yield (counted := Refusals())
    counted.check()
