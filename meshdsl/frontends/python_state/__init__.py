"""The Python state that a traced function can reach, and that its program can't change."""
