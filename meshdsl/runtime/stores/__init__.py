"""Arrays in Zarr, HDF5 and netCDF, which each rank reads and writes by box through their own libraries."""
