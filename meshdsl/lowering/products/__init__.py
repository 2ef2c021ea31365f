"""Matrix products and convolutions: packing, a macro-kernel and a micro-kernel as in BLIS, or BLAS calls."""
