"""The lowering script and the threads that a plan's directives ask for."""

from meshdsl.frontends.programs import ProgramForm
from meshdsl.lowering.scalars import floats
from meshdsl.lowering.script_text import write_script
from meshdsl.runtime.job import Threads
from meshdsl.schedule.codegen_options import SHARING_STEPS, CodegenOptions
from meshdsl.schedule.directives import MOST_THREADS
from meshdsl.topology.network import Network


def threads_of(demands: CodegenOptions, network: Network) -> Threads:
    if demands.threads:
        return Threads((demands.threads.count,) * len(network.cores), is_explicit=True)
    return Threads(tuple(min(max(int(cores), 1), MOST_THREADS) for cores in network.cores))


def lowering_script(
    demands: CodegenOptions, threads: Threads, program: ProgramForm, with_blas: bool = True
) -> str:
    if demands.script:
        return demands.script.text
    without = SHARING_STEPS * (max(threads.counts) == 1) + ("meshdsl.lower_to_blas",) * (not with_blas)
    return write_script(demands.tiles, _freedoms(demands, program), without)


def _freedoms(demands: CodegenOptions, program: ProgramForm) -> tuple[str, ...]:
    if demands.exact_floats:
        return (floats.WIDEN,) if program.has_unordered_sums else ()
    return floats.DEFAULT + floats.FAST * demands.fast_floats
