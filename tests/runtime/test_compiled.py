"""Real plans, compiled under a launcher. The scenarios are in `compiled.py`."""

import sys

import pytest

from tests.runtime.launching import launch

SCENARIOS = {
    "placing": [
        "every_source_is_placed_alike",
        "a_function_keeps_the_array_that_it_returns",
        "arguments_that_differ_between_ranks_are_refused",
        "a_distributed_array_is_no_operand_of_numpy",
        "pinned_arrays_live_on_one_rank",
        "results_are_passed_in_again",
        "an_index_array_is_inspected_again_once_it_may_have_changed",
        "a_result_is_recycled_only_when_nothing_refers_to_it",
        "a_profile_is_the_same_on_every_rank",
    ],
    "donating": ["a_result_takes_the_memory_of_a_donation", "donations_may_be_swapped_and_still_be_read"],
    "threads": [
        "helpers_sleep_between_calls_and_end_with_their_code",
        "threads_are_capped_by_the_cores_at_hand",
    ],
    "memory": [
        "five_thousand_all_reduces_leave_memory_flat",
        "large_temporaries_are_reused_and_never_pile_up",
    ],
    "a huge message": ["a_message_of_over_two_gigabytes_arrives_whole"],
}


@pytest.mark.slow
@pytest.mark.parametrize("group", SCENARIOS)
def test_on_three_ranks(group):
    if group == "memory" and sys.platform != "linux":
        pytest.skip("the peak memory is read from /proc")
    done = launch(3, "tests.runtime.compiled", *SCENARIOS[group])
    assert (done.returncode, done.stdout.split()) == (0, SCENARIOS[group]), done.stderr
