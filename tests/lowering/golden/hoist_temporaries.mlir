module {
  func.func @f(%arg0: memref<8xf32>, %arg1: index, %arg2: index, %arg3: index) {
    %alloc = memref.alloc() : memref<8xf32>
    scf.for %arg4 = %arg1 to %arg2 step %arg3 {
      memref.copy %arg0, %alloc : memref<8xf32> to memref<8xf32>
      memref.copy %arg0, %alloc : memref<8xf32> to memref<8xf32>
    }
    memref.dealloc %alloc : memref<8xf32>
    return
  }
}
