func.func @main(%a: tensor<32x64xf32>, %b: tensor<64x32xf32>) -> (tensor<32x32xf32>, tensor<32x64xf32>) {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<32x32xf32>
  %start = linalg.fill ins(%zero : f32) outs(%empty : tensor<32x32xf32>) -> tensor<32x32xf32>
  %product = linalg.matmul ins(%a, %b : tensor<32x64xf32>, tensor<64x32xf32>)
      outs(%start : tensor<32x32xf32>) -> tensor<32x32xf32>
  %negated = arith.negf %a : tensor<32x64xf32>
  return %product, %negated : tensor<32x32xf32>, tensor<32x64xf32>
}
