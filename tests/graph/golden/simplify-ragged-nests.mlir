func.func @row_sums(%data: memref<6xf64>, %sums: memref<3xf64>) {
  %indptr = arith.constant dense<[0, 4, 4, 6]> : tensor<4xindex>
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c5 = arith.constant 5 : index
  scf.for %i = %c0 to %c3 step %c1 {
    %next = arith.addi %i, %c1 : index
    %start = tensor.extract %indptr[%i] : tensor<4xindex>
    %stop = tensor.extract %indptr[%next] : tensor<4xindex>
    scf.for %k = %start to %stop step %c1 {
      %inside = arith.cmpi sle, %k, %c5 : index
      cf.assert %inside, "out of bounds"
      %clamped = arith.minsi %k, %c5 : index
      %term = memref.load %data[%clamped] : memref<6xf64>
      %sum = memref.load %sums[%i] : memref<3xf64>
      %new = arith.addf %sum, %term : f64
      memref.store %new, %sums[%i] : memref<3xf64>
    }
  }
  return
}
