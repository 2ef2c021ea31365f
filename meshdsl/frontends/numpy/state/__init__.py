"""Python state around a traced function: closures, clocks, random draws and side effects."""
