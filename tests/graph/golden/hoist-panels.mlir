func.func @f(%A: memref<8xi32>, %B: memref<8x8xi32>) {
  affine.for %k = 0 to 3 {
    affine.for %i = affine_map<(k) -> (2 * k + 2)>(%k) to 8 {
      affine.for %p = affine_map<(k) -> (2 * k)>(%k) to affine_map<(k) -> (2 * k + 2)>(%k) {
        %left = affine.load %B[%i, %p] : memref<8x8xi32>
        %right = affine.load %A[%p] : memref<8xi32>
        %old = affine.load %A[%i] : memref<8xi32>
        %product = arith.muli %left, %right : i32
        %new = arith.subi %old, %product : i32
        affine.store %new, %A[%i] : memref<8xi32>
      }
    }
  }
  return
}
