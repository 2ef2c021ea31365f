func.func @f(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]> : tensor<3x2xf32>
  %0 = tensor.empty() : tensor<2x3xf32>
  %1 = linalg.transpose ins(%w : tensor<3x2xf32>) outs(%0 : tensor<2x3xf32>) permutation = [1, 0]
  %y = arith.mulf %x, %1 : tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}
