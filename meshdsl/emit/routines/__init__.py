"""The function of each routine. A module has the name of the one in `graph/routines/` that it builds."""
