func.func @f(%A: memref<8xf32>, %x: f32) {
  affine.for %i = 4 to 4 {
    affine.store %x, %A[%i] : memref<8xf32>
  }
  return
}
