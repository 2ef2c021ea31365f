"""Settings for meshdsl's own processes: the command and its children. Never for a user's process."""

import gc

_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000


def collect_garbage_rarely() -> None:
    """Imports and planning make many objects and few cycles, so frequent collections only take time."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
