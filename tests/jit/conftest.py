from tests.jit.checking import counts as counts
