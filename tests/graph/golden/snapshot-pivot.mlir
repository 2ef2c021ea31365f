func.func @f(%A: memref<4x4xi32>) {
  affine.for %k = 0 to 4 {
    affine.for %i = 0 to 4 {
      affine.for %j = 0 to 4 {
        %ik = affine.load %A[%i, %k] : memref<4x4xi32>
        %kj = affine.load %A[%k, %j] : memref<4x4xi32>
        %sum = arith.addi %ik, %kj : i32
        affine.store %sum, %A[%i, %j] : memref<4x4xi32>
      }
    }
  }
  return
}
