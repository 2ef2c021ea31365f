"""The op library: each op is written once here, and every front end builds it."""
