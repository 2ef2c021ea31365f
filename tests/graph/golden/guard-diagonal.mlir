func.func @f(%A: memref<8x8xf32>, %v: memref<8xf32>) {
  affine.for %i = 0 to 8 {
    %value = affine.load %v[%i] : memref<8xf32>
    affine.store %value, %A[%i, %i] : memref<8x8xf32>
  }
  return
}
