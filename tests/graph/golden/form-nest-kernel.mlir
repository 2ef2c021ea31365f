func.func @f(%A: memref<10xf32>, %L: memref<8x8xf32>) {
  affine.for %i = 0 to 8 {
    affine.for %j = 0 to affine_map<(i) -> (i + 1)>(%i) {
      %a = affine.load %A[%j + 2] : memref<10xf32>
      affine.store %a, %L[%i, %j] : memref<8x8xf32>
    }
  }
  return
}
