!image = tensor<1x32x30x30xf32>
!filter = tensor<64x32x3x3xf32>
!features = tensor<1x64x28x28xf32>
func.func @main(%image: !image, %filter: !filter) -> !features {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : !features
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !features) -> !features
  %features = linalg.conv_2d_nchw_fchw ins(%image, %filter : !image, !filter)
      outs(%zeros : !features) -> !features
  return %features : !features
}
func.func @project(%x: tensor<1x1024xf32>, %w: tensor<1024x1024xf32>) -> tensor<1x1024xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<1x1024xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<1x1024xf32>) -> tensor<1x1024xf32>
  %y = linalg.matmul ins(%x, %w : tensor<1x1024xf32>, tensor<1024x1024xf32>)
      outs(%zeros : tensor<1x1024xf32>) -> tensor<1x1024xf32>
  return %y : tensor<1x1024xf32>
}
