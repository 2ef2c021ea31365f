"""Python's own loops, branches, numbers and moving slices give NumPy's results on real ranks."""

import pytest

from tests.frontends.numpy.checking import check_traced
from tests.frontends.python import array_idioms  # noqa: F401  It adds its groups.
from tests.frontends.python.idioms import GROUPS, arguments
from tests.tensor.functions import assert_reads_back

pytestmark = pytest.mark.filterwarnings("error:this loop is unrolled")


@pytest.mark.slow
@pytest.mark.parametrize("group", GROUPS)
def test_an_idiom_stays_a_loop_and_is_right(group):
    functions = {each.__name__: each for each in GROUPS[group]}

    def together(given):
        return {name: function(*given[name]) for name, function in functions.items()}

    assert_reads_back(check_traced(together, {name: arguments() for name in functions}).program)
