func.func @f(%A: memref<12xf32>, %B: memref<3x4xf32>) {
  affine.for %i = 0 to 12 {
    %a = affine.load %A[%i] : memref<12xf32>
    affine.store %a, %B[%i floordiv 4, %i mod 4] : memref<3x4xf32>
  }
  return
}
