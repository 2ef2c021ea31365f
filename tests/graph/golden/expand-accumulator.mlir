func.func @f(%A: memref<8x8xf32>, %B: memref<8x8xf32>, %C: memref<8x8xf32>) {
  %zero = arith.constant 0.0 : f32
  affine.for %i = 0 to 8 {
    affine.for %j = 0 to 8 {
      %sum = affine.for %k = 0 to 8 iter_args(%old = %zero) -> f32 {
        %a = affine.load %A[%i, %k] : memref<8x8xf32>
        %b = affine.load %B[%k, %j] : memref<8x8xf32>
        %term = arith.mulf %a, %b : f32
        %new = arith.addf %old, %term : f32
        affine.yield %new : f32
      }
      %root = math.sqrt %sum : f32
      affine.store %root, %C[%i, %j] : memref<8x8xf32>
    }
  }
  return
}
