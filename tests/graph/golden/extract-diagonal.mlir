func.func @f(%A: memref<8x8xf32>, %B: memref<8x8xf32>) {
  affine.for %i = 0 to 8 {
    affine.for %j = 0 to 8 {
      %element = affine.load %A[%i, %j] : memref<8x8xf32>
      %pivot = affine.load %A[%j, %j] : memref<8x8xf32>
      %ratio = arith.divf %element, %pivot : f32
      affine.store %ratio, %B[%i, %j] : memref<8x8xf32>
    }
  }
  return
}
