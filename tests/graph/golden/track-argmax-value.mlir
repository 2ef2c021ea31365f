func.func @f(%A: memref<4x8xf32>, %best: memref<4xf32>, %at: memref<4xi64>) {
  affine.for %r = 0 to 4 {
    affine.for %i = 0 to 8 {
      %a = affine.load %A[%r, %i] : memref<4x8xf32>
      %old = affine.load %best[%r] : memref<4xf32>
      %held = affine.load %at[%r] : memref<4xi64>
      %here = arith.index_cast %i : index to i64
      %new = arith.maximumf %a, %old : f32
      %wins = arith.cmpf ogt, %a, %old : f32
      %chosen = arith.select %wins, %here, %held : i64
      affine.store %new, %best[%r] : memref<4xf32>
      affine.store %chosen, %at[%r] : memref<4xi64>
    }
  }
  return
}
