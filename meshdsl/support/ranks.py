"""What a launcher's variables say of this process's rank, before MPI is initialised."""

import os

RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMI_ID", "PMIX_RANK", "PALS_RANKID")


def is_first_rank() -> bool:
    """So is a process that no launcher started."""
    ranks = (os.environ.get(name) for name in (*RANK_VARIABLES, "SLURM_PROCID"))
    return next(filter(None, ranks), "0") == "0"
