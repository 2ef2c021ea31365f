"""The native code of sorts: vectorised quicksort and merging, and the search for splitters."""
