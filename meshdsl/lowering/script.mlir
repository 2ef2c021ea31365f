// The lowering script: from one rank's program on tensors to loops and calls on buffers.
//
// An annotation "meshdsl.NAME" on the program in the main sequence runs one of meshdsl's own passes, which
// invalidates every handle but the program's. All the rest is upstream's transform dialect.

!op = !transform.any_op

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%tensors: !op {transform.consumed}) {
    // What may change the last bits of a floating-point result
    transform.annotate %tensors "meshdsl.may_contract" : !op
    transform.annotate %tensors "meshdsl.may_reassociate" : !op
    transform.annotate %tensors "meshdsl.may_approximate" : !op

    // Threads
    transform.annotate %tensors "meshdsl.allow_threads" : !op

    // Fusion
    transform.include @keep_tiled_kernels failures(propagate) (%tensors) : (!op) -> ()
    transform.annotate %tensors "meshdsl.hoist_rank_values" : !op
    transform.annotate %tensors "meshdsl.chain_insertions" : !op
    transform.annotate %tensors "meshdsl.fold_reshapes" : !op
    transform.annotate %tensors "meshdsl.separate_yielded_tensors" : !op
    transform.annotate %tensors "meshdsl.separate_fresh_tensors" : !op
    transform.annotate %tensors "meshdsl.delay_insertions" : !op
    transform.annotate %tensors "meshdsl.drop_unread_results" : !op
    transform.annotate %tensors "meshdsl.simplify_sums" : !op
    transform.annotate %tensors "meshdsl.fuse_elementwise" : !op
    transform.annotate %tensors "meshdsl.gather_around_products" : !op

    // Bufferization, with each value computed where it has to end up
    transform.annotate %tensors "meshdsl.overwrite_dead_inputs" : !op
    transform.annotate %tensors "meshdsl.carry_in_place" : !op
    transform.annotate %tensors "meshdsl.write_results_in_place" : !op
    transform.annotate %tensors "meshdsl.outline_segments" : !op
    %windows = transform.include @bufferize failures(propagate) (%tensors) : (!op) -> !op
    transform.annotate %windows "meshdsl.inline_segments" : !op
    transform.annotate %windows "meshdsl.pack_windows" : !op
    %buffers = transform.include @deallocate failures(propagate) (%windows) : (!op) -> !op

    // Exchanges that the plan overlaps with kernels
    transform.annotate %buffers "meshdsl.allow_overlap" : !op

    // Time loops: skew their sweeps, and remove their allocations and copies
    transform.annotate %buffers "meshdsl.skew_sweeps" : !op
    %skewed = transform.include @tidy failures(propagate) (%buffers) : (!op) -> !op
    %loops = transform.apply_registered_pass "loop-invariant-code-motion" to %skewed : (!op) -> !op
    transform.annotate %loops "meshdsl.double_buffer" : !op
    transform.annotate %loops "meshdsl.rotate_names" : !op
    transform.annotate %loops "meshdsl.hoist_temporaries" : !op
    transform.annotate %loops "meshdsl.lend_scratch" : !op

    // Tiling
    transform.include @tile_kernels failures(propagate) (%loops) : (!op) -> ()
    %kernels = transform.include @tidy failures(propagate) (%loops) : (!op) -> !op

    // Kernels. Any that are left after these become plain loops.
    transform.annotate %kernels "meshdsl.carry_tiled_sums" : !op
    transform.annotate %kernels "meshdsl.fuse_in_strips" : !op
    transform.annotate %kernels "meshdsl.share_nests" : !op
    transform.annotate %kernels "meshdsl.lower_nests" : !op
    transform.annotate %kernels "meshdsl.separate_products" : !op
    transform.annotate %kernels "meshdsl.lower_copies" : !op
    transform.annotate %kernels "meshdsl.lower_products" : !op
    transform.annotate %kernels "meshdsl.share_kernels" : !op
    transform.annotate %kernels "meshdsl.lower_to_blas" : !op
    transform.annotate %kernels "meshdsl.align_stencils" : !op
    transform.annotate %kernels "meshdsl.vectorise" : !op
    transform.yield
  }

  // `mesh.tile` fills in these two. A kernel marked "meshdsl.keep" is not fused into another.
  transform.named_sequence @keep_tiled_kernels(%program: !op {transform.readonly}) {
    transform.yield
  }

  transform.named_sequence @tile_kernels(%program: !op {transform.readonly}) {
    transform.yield
  }

  transform.named_sequence @bufferize(%program: !op {transform.consumed}) -> !op {
    %0 = transform.apply_registered_pass "convert-elementwise-to-linalg" to %program : (!op) -> !op
    // A value that is inserted into a window is computed in that window.
    %1 = transform.apply_registered_pass "eliminate-empty-tensors" to %0 : (!op) -> !op
    // Top-down, a conflict gives the writer one new buffer. Bottom-up would copy every window that it reads.
    %2 = transform.apply_registered_pass "one-shot-bufferize" with options = {
      "bufferize-function-boundaries" = true, "function-boundary-type-conversion" = "identity-layout-map",
      "allow-return-allocs-from-loops" = true, "analysis-heuristic" = "top-down"
    } to %1 : (!op) -> !op
    %3 = transform.apply_registered_pass "canonicalize" to %2 : (!op) -> !op
    %4 = transform.apply_registered_pass "drop-equivalent-buffer-results" to %3 : (!op) -> !op
    // Once CSE has merged equal subviews, the copies between them fold away.
    %5 = transform.include @tidy failures(propagate) (%4) : (!op) -> !op
    %6 = transform.apply_registered_pass "canonicalize" to %5 : (!op) -> !op
    transform.yield %6 : !op
  }

  transform.named_sequence @deallocate(%program: !op {transform.consumed}) -> !op {
    // Deallocation would put ops of its own inside the mask of a read or a write.
    %masks = transform.structured.match ops {["vector.mask"]} in %program : (!op) -> !op
    %masked = transform.get_parent_op %masks {op_name = "func.func", deduplicate} : (!op) -> !op
    %unmasked = transform.apply_registered_pass "lower-vector-mask" to %masked : (!op) -> !op
    %0 = transform.apply_registered_pass "lower-affine" to %program : (!op) -> !op
    %1 = transform.apply_registered_pass "loop-invariant-code-motion" to %0 : (!op) -> !op
    %2 = transform.apply_registered_pass "expand-realloc"
        with options = {"emit-deallocs" = false} to %1 : (!op) -> !op
    %3 = transform.apply_registered_pass "canonicalize" to %2 : (!op) -> !op
    transform.include @track_ownership failures(propagate) (%3) : (!op) -> ()
    %4 = transform.apply_registered_pass "canonicalize" to %3 : (!op) -> !op
    %5 = transform.apply_registered_pass "buffer-deallocation-simplification" to %4 : (!op) -> !op
    %6 = transform.apply_registered_pass "bufferization-lower-deallocations" to %5 : (!op) -> !op
    %7 = transform.apply_registered_pass "cse" to %6 : (!op) -> !op
    %8 = transform.apply_registered_pass "canonicalize" to %7 : (!op) -> !op
    %9 = transform.apply_registered_pass "convert-bufferization-to-memref" to %8 : (!op) -> !op
    // A function that posts a message keeps its buffers to the end of their block, after the wait.
    %synchronous = transform.structured.match attributes {meshdsl.synchronous} in %9 : (!op) -> !op
    %freed = transform.apply_registered_pass "optimize-allocation-liveness" to %synchronous : (!op) -> !op
    transform.yield %9 : !op
  }

  // Upstream's pass refuses `mpi` ops, whose effects it doesn't know. Their functions allocate nothing.
  transform.named_sequence @track_ownership(%program: !op {transform.readonly}) {
    %yes = transform.param.constant true -> !transform.any_param
    %no = transform.param.constant false -> !transform.any_param
    %functions = transform.structured.match ops {["func.func"]} in %program : (!op) -> !op
    transform.annotate %functions "meshdsl.may_allocate" = %yes : !op, !transform.any_param
    %messages = transform.structured.match ops {["mpi.wait", "mpi.allreduce"]} in %program : (!op) -> !op
    %posting = transform.get_parent_op %messages {op_name = "func.func", deduplicate} : (!op) -> !op
    transform.annotate %posting "meshdsl.may_allocate" = %no : !op, !transform.any_param
    %others = transform.structured.match attributes {meshdsl.may_allocate = true} in %program : (!op) -> !op
    %tracked = transform.apply_registered_pass "ownership-based-buffer-deallocation"
        with options = {"private-function-dynamic-ownership" = true} to %others : (!op) -> !op
    transform.yield
  }

  transform.named_sequence @tidy(%program: !op {transform.consumed}) -> !op {
    %0 = transform.apply_registered_pass "canonicalize" to %program : (!op) -> !op
    %1 = transform.apply_registered_pass "cse" to %0 : (!op) -> !op
    transform.yield %1 : !op
  }
}
