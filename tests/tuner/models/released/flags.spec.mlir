// Written by tiletune for iree-compile 3.14.0.
// Target: cpu
// Flags: --iree-hal-benchmark-dispatch-repeat-count=8 --iree-hal-benchmark-dispatch-repeat-count=1
module @tiletune_spec attributes {
  transform.with_named_sequence
} {
  transform.named_sequence @__kernel_config(%function0: !transform.any_op {transform.readonly})
      -> !transform.any_op attributes {iree_codegen.tuning_spec_entrypoint} {
    transform.yield %function0 : !transform.any_op
  }
}
