func.func @f(%x: tensor<8xf32>, %limit: f32) -> tensor<8xf32> {
  %unused = math.exp %x : tensor<8xf32>
  %c0 = arith.constant 0 : index
  %y = scf.while (%v = %x) : (tensor<8xf32>) -> tensor<8xf32> {
    %first = tensor.extract %v[%c0] : tensor<8xf32>
    %small = arith.cmpf olt, %first, %limit : f32
    scf.condition(%small) %v : tensor<8xf32>
  } do {
  ^bb0(%w: tensor<8xf32>):
    %twice = arith.addf %w, %w : tensor<8xf32>
    scf.yield %twice : tensor<8xf32>
  }
  return %y : tensor<8xf32>
}
