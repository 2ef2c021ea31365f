"""What a mesh's methods need of the collective algorithms. A mesh imports it at its first use."""

from meshdsl.api.arguments import check_name
from meshdsl.collectives.algorithms import mpi_allreduce
from meshdsl.collectives.algorithms.registry import ALGORITHM_NAMES
from meshdsl.collectives.custom.algorithm import Algorithm
from meshdsl.collectives.custom.fixed_rounds import RecordedRounds
from meshdsl.collectives.custom.recording import AlgorithmSnapshot, frozen
from meshdsl.collectives.selection import Exchange, choose
from meshdsl.collectives.spec import CommSpec
from meshdsl.errors import Error, caller
from meshdsl.topology.network import Network


def checked_algorithm(given: object) -> str | Algorithm:
    """The name of one of ours, or a user's own as it is now."""
    if isinstance(given, Algorithm):
        if type(given).rounds is Algorithm.rounds and not isinstance(
            given, AlgorithmSnapshot | RecordedRounds
        ):
            raise Error(f"{type(given).__name__} has no rounds. Define rounds(self, exchange).", caller())
        return frozen(given)
    if isinstance(given, type) and issubclass(given, Algorithm):
        raise Error(f"{given.__name__} is a class. Give an instance, as in {given.__name__}().", caller())
    if not isinstance(given, str):
        raise Error(
            f"{type(given).__name__} is no algorithm. Give a name, or an instance of an md.Algorithm.",
            caller(),
        )
    check_name("algorithm", given, ALGORITHM_NAMES)
    return given


def priced(network: Network, spec: CommSpec, algorithm: str | Algorithm | None) -> Exchange:
    if not isinstance(algorithm, str | None):
        algorithm = checked_algorithm(algorithm)
    if algorithm not in (None, mpi_allreduce.LIBRARY):
        return choose(network, spec, algorithm)
    cheapest = choose(network, spec)
    return mpi_allreduce.by_library(cheapest) if algorithm else mpi_allreduce.fastest(cheapest)
