"""Programs from NumPy code, which runs on arrays that record what is done to them."""
