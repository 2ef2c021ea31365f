func.func @f(%A: memref<8xf32>, %B: memref<8xf32>) {
  affine.for %i = 0 to 8 {
    %a = affine.load %A[(%i + 7) mod 8] : memref<8xf32>
    affine.store %a, %B[%i] : memref<8xf32>
  }
  return
}
