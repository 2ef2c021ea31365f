"""Programs from NumPy code, which runs once on arrays that record what is done to them."""
