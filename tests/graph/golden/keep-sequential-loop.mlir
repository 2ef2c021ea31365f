func.func @f(%A: memref<32xf32>, %B: memref<32xf32>) {
  affine.for %t = 0 to 5 {
    affine.for %i = 1 to 32 {
      %a = affine.load %A[%i - 1] : memref<32xf32>
      affine.store %a, %B[%i] : memref<32xf32>
    }
    memref.copy %B, %A : memref<32xf32> to memref<32xf32>
  }
  return
}
