func.func @f(%L: memref<6x6xf64>, %x: memref<6xf64>) {
  %w = memref.alloca() : memref<f64>
  affine.for %i = 0 to 6 {
    %x_i = affine.load %x[%i] : memref<6xf64>
    affine.store %x_i, %w[] : memref<f64>
    affine.for %j = 0 to affine_map<(i) -> (i)>(%i) {
      %before = affine.load %w[] : memref<f64>
      %L_ij = affine.load %L[%i, %j] : memref<6x6xf64>
      %x_j = affine.load %x[%j] : memref<6xf64>
      %term = arith.mulf %L_ij, %x_j : f64
      %after = arith.subf %before, %term : f64
      affine.store %after, %w[] : memref<f64>
    }
    %total = affine.load %w[] : memref<f64>
    affine.store %total, %x[%i] : memref<6xf64>
  }
  return
}
