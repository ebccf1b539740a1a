// Written by tiletune for iree-compile 3.14.0.
// Target: cpu
// Flags: --iree-opt-strip-assertions
module @tiletune_spec attributes {
  transform.with_named_sequence, iree_codegen.tuning_spec_with_default_entrypoint
} {
  // searched.mlir 1x1024x1024 f32 dispatch=contraction_1f54b4 flags=--iree-opt-strip-assertions on AMD EPYC (iree; CPU time, not a GPU's)
  // 0.1458 ms, 2.43x the default (95% interval 1.45 to 4.07), with iree-compile 3.14.0
  // pipeline=double_tiling_expert,tile_n=64,vector_n=16,vector_k=2,remainder=mask
  transform.named_sequence @check_contraction_1x1024x1024_f32_fd1af8f8(%op: !transform.any_op {transform.readonly}) {
    %batch, %m, %n, %k = transform.iree.match.contraction %op,
      lhs_type = f32, rhs_type = f32, output_type = f32,
      indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d2, d1)>, affine_map<(d0, d1, d2) -> (d0, d1)>] : !transform.any_op -> !transform.param<i64>
    transform.iree.match.dims_equal %batch, [] : !transform.param<i64>
    transform.iree.match.dims_equal %m, [1] : !transform.param<i64>
    transform.iree.match.dims_equal %n, [1024] : !transform.param<i64>
    transform.iree.match.dims_equal %k, [1024] : !transform.param<i64>
    %function = transform.get_parent_op %op <op_name = "func.func"> : (!transform.any_op) -> !transform.any_op
    %all = transform.structured.match ops{["linalg.fill", "linalg.matmul", "linalg.generic", "linalg.batch_matmul", "linalg.pack", "linalg.unpack", "tensor.pad", "iree_linalg_ext.gather", "iree_linalg_ext.scatter", "iree_linalg_ext.map_store", "iree_linalg_ext.online_attention"]} in %function : (!transform.any_op) -> !transform.any_op
    %op0, %op1 = transform.split_handle %all pass_through_empty_handle = false : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    %op0_same = transform.structured.match ops{["linalg.fill"]} filter_operand_types = [f32, tensor<1x1024xf32>] in %op0 : (!transform.any_op) -> !transform.any_op
    %op0_same_one:1 = transform.split_handle %op0_same pass_through_empty_handle = false : (!transform.any_op) -> (!transform.any_op)
    transform.iree.match.has_no_lowering_config %op0 : !transform.any_op
    %op1_same = transform.structured.match ops{["linalg.matmul"]} attributes {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d2, d1)>, affine_map<(d0, d1, d2) -> (d0, d1)>]} filter_operand_types = [tensor<1x1024xf32>, tensor<1024x1024xf32>, tensor<1x1024xf32>] in %op1 : (!transform.any_op) -> !transform.any_op
    %op1_same_one:1 = transform.split_handle %op1_same pass_through_empty_handle = false : (!transform.any_op) -> (!transform.any_op)
    %op1_body0 = transform.structured.match ops{["arith.mulf"]} in %op1 : (!transform.any_op) -> !transform.any_op
    %op1_body0_each:1 = transform.split_handle %op1_body0 pass_through_empty_handle = false : (!transform.any_op) -> (!transform.any_op)
    %op1_body1 = transform.structured.match ops{["arith.addf"]} in %op1 : (!transform.any_op) -> !transform.any_op
    %op1_body1_each:1 = transform.split_handle %op1_body1 pass_through_empty_handle = false : (!transform.any_op) -> (!transform.any_op)
    transform.iree.match.has_no_lowering_config %op1 : !transform.any_op
    transform.yield
  }
  transform.named_sequence @match_contraction_1x1024x1024_f32_fd1af8f8(%op: !transform.any_op {transform.readonly}) -> !transform.any_op {
    transform.iree.match.has_no_lowering_config %op : !transform.any_op
    transform.include @check_contraction_1x1024x1024_f32_fd1af8f8 failures(propagate) (%op) : (!transform.any_op) -> ()
    transform.yield %op : !transform.any_op
  }
  transform.named_sequence @apply_contraction_1x1024x1024_f32_fd1af8f8(%op: !transform.any_op {transform.readonly}) {
    %function = transform.get_parent_op %op <op_name = "func.func"> : (!transform.any_op) -> !transform.any_op
    %all = transform.structured.match ops{["linalg.fill", "linalg.matmul", "linalg.generic", "linalg.batch_matmul", "linalg.pack", "linalg.unpack", "tensor.pad", "iree_linalg_ext.gather", "iree_linalg_ext.scatter", "iree_linalg_ext.map_store", "iree_linalg_ext.online_attention"]} in %function : (!transform.any_op) -> !transform.any_op
    %op0, %op1 = transform.split_handle %all pass_through_empty_handle = false : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    %tiletune.entry = transform.param.constant "contraction_1x1024x1024_f32_fd1af8f8" -> !transform.any_param
    transform.annotate %op1 "tiletune.entry" = %tiletune.entry : !transform.any_op, !transform.any_param
    %compilation_info = transform.param.constant #iree_codegen.compilation_info<
      lowering_config = #iree_cpu.lowering_config<distribution = [1, 64, 0], vector_common_parallel = [1, 16, 0], vector_reduction = [0, 0, 2]>,
      translation_info = #iree_codegen.translation_info<pipeline = #iree_cpu.pipeline<DoubleTilingExpert>>
    > -> !transform.any_param
    transform.annotate %op1 "compilation_info" = %compilation_info : !transform.any_op, !transform.any_param
    transform.yield
  }

  transform.named_sequence @__kernel_config(%function0: !transform.any_op {transform.consumed})
      -> !transform.any_op attributes {iree_codegen.tuning_spec_entrypoint} {
    %function1 = transform.foreach_match in %function0
      @match_contraction_1x1024x1024_f32_fd1af8f8 -> @apply_contraction_1x1024x1024_f32_fd1af8f8
      : (!transform.any_op) -> !transform.any_op
    transform.yield %function1 : !transform.any_op
  }
}
