module attributes {meshdsl.unordered_sums} {
  func.func @f(%values: tensor<8xf32>, %columns: tensor<8xi64>, %x: tensor<4xf32>) -> tensor<8xf32> {
    %picked = tensor.generate {
    ^bb0(%k: index):
      %column = tensor.extract %columns[%k] : tensor<8xi64>
      %at = arith.index_cast %column : i64 to index
      %element = tensor.extract %x[%at] : tensor<4xf32>
      tensor.yield %element : f32
    } : tensor<8xf32>
    %terms = arith.mulf %values, %picked : tensor<8xf32>
    return %terms : tensor<8xf32>
  }
}
