func.func @f(%table: memref<64xf32>, %keys: memref<8xi64>, %B: memref<8xf32>) {
  affine.for %i = 0 to 8 {
    %key = affine.load %keys[%i] : memref<8xi64>
    %at = arith.index_cast %key : i64 to index
    %value = memref.load %table[%at] : memref<64xf32>
    affine.store %value, %B[%i] : memref<8xf32>
  }
  return
}
