"""Each kernel's size arguments: PolyBench's LARGE data set, with fewer than 500 steps on the big grids."""

SIZES = {
    "2mm": (800, 900, 1100, 1200),
    "3mm": (800, 900, 1000, 1100, 1200),
    "adi": (40, 1000),
    "atax": (1900, 2100),
    "bicg": (1900, 2100),
    "correlation": (1200, 1400),
    "covariance": (1200, 1400),
    "deriche": (4096, 2160),
    "doitgen": (150, 140, 160),
    "durbin": (2000,),
    "fdtd-2d": (100, 1000, 1200),
    "gemm": (1000, 1100, 1200),
    "gemver": (2000,),
    "gesummv": (1300,),
    "gramschmidt": (1200, 1000),  # Transposed: with more columns than rows, the last ones are rounding noise.
    "heat-3d": (100, 120),
    "jacobi-1d": (500, 2000),
    "jacobi-2d": (100, 1300),
    "mvt": (2000,),
    "symm": (1000, 1200),
    "syr2k": (1200, 1000),
    "syrk": (1200, 1000),
    "trmm": (1000, 1200),
}

# The kernels with carried dependences, at sizes that take some tens of milliseconds.
SEQUENTIAL_SIZES = {
    "cholesky": 600,
    "floyd-warshall": 400,
    "lu": 450,
    "ludcmp": 450,
    "nussinov": 550,
    "seidel-2d": (10, 600),
    "trisolv": 5000,
}
PIPELINED_SIZES = {
    "cholesky": 4000,
    "floyd-warshall": 1200,
    "lu": 3000,
    "ludcmp": 3000,
    "nussinov": 1200,
    "seidel-2d": (10, 1200),
    "trisolv": 4000,
}
ALL_SIZES = SIZES | SEQUENTIAL_SIZES
