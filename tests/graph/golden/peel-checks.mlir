func.func @f(%A: memref<8xf32>, %flags: memref<12xi1>, %x: f32) {
  affine.for %i = 0 to 12 {
    %flag = affine.load %flags[%i] : memref<12xi1>
    scf.if %flag {
      memref.store %x, %A[%i] : memref<8xf32>
    }
  }
  return
}
