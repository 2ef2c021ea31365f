func.func @f(%A: memref<8xf32>, %B: memref<4xf32>) {
  %half = memref.subview %A[4] [4] [1] : memref<8xf32> to memref<4xf32, strided<[1], offset: 4>>
  affine.for %i = 0 to 4 {
    %a = affine.load %half[%i] : memref<4xf32, strided<[1], offset: 4>>
    affine.store %a, %B[%i] : memref<4xf32>
  }
  return
}
