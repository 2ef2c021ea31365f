"""The environment that keeps a local job on this machine, wherever its process was started."""

from collections.abc import Mapping

# Given these, a launcher would spread its ranks over a batch job's nodes, and a rank would join another job.
_OTHER_JOB = (
    *("SLURM_", "SLURMD_", "PBS_", "LSB_", "COBALT_", "LOADL_", "PE_HOSTFILE", "FLUX_"),
    *("PMI_", "PMIX_", "PALS_", "HYDRA_", "I_MPI_HYDRA_", "MPI_LOCAL", "OMPI_COMM_WORLD_", "MV2_COMM_WORLD_"),
)
_INSTALLATION = ("PMIX_MCA_", "PMIX_INSTALL_PREFIX", "PMIX_PREFIX")

_NO_NETWORK = {
    "PRTE_MCA_prte_default_hostfile": "none",
    "OMPI_MCA_orte_default_hostfile": "none",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self",  # A launch of several ranks adds shared memory.
    "UCX_TLS": "self,sm",
    **{f"FI_{provider}_IFACE": "lo" for provider in ("TCP", "UDP", "NET", "SOCKETS")},
}


def local_environment(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environment.items()
        if not name.startswith(_OTHER_JOB) or name.startswith(_INSTALLATION)
    } | _NO_NETWORK
