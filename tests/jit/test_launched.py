"""`md.jit` under an MPI launcher."""

import pytest

from tests.runtime.launching import launch


@pytest.mark.slow
def test_whole_and_distributed_arrays_with_a_cold_and_a_warm_cache():
    for _ in range(2):
        done = launch(3, "tests.jit.launched")
        assert done.stdout.count("passed") == 3, done.stderr
