func.func @f(%x: tensor<8xf32>, %n: index, %flag: i1) -> tensor<8xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y = scf.for %t = %c0 to %n step %c1 iter_args(%v = %x) -> tensor<8xf32> {
    %next = scf.if %flag -> tensor<8xf32> {
      %square = arith.mulf %v, %v : tensor<8xf32>
      scf.yield %square : tensor<8xf32>
    } else {
      scf.yield %v : tensor<8xf32>
    }
    scf.yield %next : tensor<8xf32>
  }
  return %y : tensor<8xf32>
}
