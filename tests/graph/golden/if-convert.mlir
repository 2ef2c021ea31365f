func.func @f(%A: memref<8xf32>, %total: memref<f32>) {
  %zero = arith.constant 0.0 : f32
  affine.for %i = 0 to 8 {
    %a = affine.load %A[%i] : memref<8xf32>
    %positive = arith.cmpf ogt, %a, %zero : f32
    scf.if %positive {
      %old = affine.load %total[] : memref<f32>
      %new = arith.addf %old, %a : f32
      affine.store %new, %total[] : memref<f32>
    }
  }
  return
}
