func.func @f(%A: memref<8xf32>, %B: memref<8xf32>) {
  affine.for %i = 1 to 8 {
    %a = affine.load %A[%i - 1] : memref<8xf32>
    affine.store %a, %B[%i] : memref<8xf32>
    %square = arith.mulf %a, %a : f32
    affine.store %square, %A[%i] : memref<8xf32>
  }
  return
}
