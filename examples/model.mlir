// A transformer's feed-forward block and a classifier, for 128 tokens, as an exporter emits them:
// transposed weights, a generic contraction, bias and activation, a row maximum, a
// matrix-vector product, and one layer that occurs twice.
#columns = affine_map<(m, n) -> (n)>
#all = affine_map<(m, n) -> (m, n)>
#lhs = affine_map<(m, n, k) -> (m, k)>
#rhs = affine_map<(m, n, k) -> (k, n)>
#transposed = affine_map<(m, n, k) -> (n, k)>
#out = affine_map<(m, n, k) -> (m, n)>
!tokens = tensor<128x1024xf32>
!square = tensor<1024x1024xf32>
!logits = tensor<128x512xf32>

func.func private @dense(%x: !tokens, %weights: !square, %bias: tensor<1024xf32>) -> !tokens {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : !tokens
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !tokens) -> !tokens
  %product = linalg.generic
      {indexing_maps = [#lhs, #rhs, #out], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x, %weights : !tokens, !square) outs(%zeros : !tokens) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %term = arith.mulf %a, %b : f32
    %next = arith.addf %sum, %term : f32
    linalg.yield %next : f32
  } -> !tokens
  %activated = linalg.generic
      {indexing_maps = [#all, #columns, #all], iterator_types = ["parallel", "parallel"]}
      ins(%product, %bias : !tokens, tensor<1024xf32>) outs(%empty : !tokens) {
  ^bb0(%value: f32, %shift: f32, %unused: f32):
    %shifted = arith.addf %value, %shift : f32
    %relu = arith.maximumf %shifted, %zero : f32
    linalg.yield %relu : f32
  } -> !tokens
  return %activated : !tokens
}

func.func @main(
    %x: !tokens, %w1: !square, %b1: tensor<1024xf32>, %w2: !square, %b2: tensor<1024xf32>,
    %classes: tensor<512x1024xf32>, %values: tensor<512xf32>
) -> (tensor<128xf32>, tensor<128xf32>) {
  %zero = arith.constant 0.0 : f32
  %lowest = arith.constant 0xFF800000 : f32
  %h1 = call @dense(%x, %w1, %b1) : (!tokens, !square, tensor<1024xf32>) -> !tokens
  %h2 = call @dense(%h1, %w2, %b2) : (!tokens, !square, tensor<1024xf32>) -> !tokens

  %empty = tensor.empty() : !logits
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !logits) -> !logits
  %logits = linalg.matmul indexing_maps = [#lhs, #transposed, #out]
      ins(%h2, %classes : !tokens, tensor<512x1024xf32>) outs(%zeros : !logits) -> !logits

  %vector = tensor.empty() : tensor<128xf32>
  %floor = linalg.fill ins(%lowest : f32) outs(%vector : tensor<128xf32>) -> tensor<128xf32>
  %largest = linalg.reduce { arith.maximumf }
      ins(%logits : !logits) outs(%floor : tensor<128xf32>) dimensions = [1]

  %none = linalg.fill ins(%zero : f32) outs(%vector : tensor<128xf32>) -> tensor<128xf32>
  %score = linalg.matvec ins(%logits, %values : !logits, tensor<512xf32>)
      outs(%none : tensor<128xf32>) -> tensor<128xf32>
  return %largest, %score : tensor<128xf32>, tensor<128xf32>
}
