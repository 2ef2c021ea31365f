  transform.named_sequence @$sequence(%subject: !op {transform.readonly}$parameters) {
    %values = $values
    %scopes = transform.include @scopes_of failures(propagate) (%subject) : (!op) -> !op
    transform.foreach %scopes : !op {
    ^bb0(%scope: !op):
      %slots = transform.structured.match attributes {meshdsl.slot = "$verb"} in %scope : (!op) -> !op
      transform.include @fill failures(propagate) (%slots, %values) : (!op, !param) -> ()
    }
    transform.yield
  }

  // A kernel that passes have copied has several.
  transform.named_sequence @scopes_of(%subject: !op {transform.readonly}) -> !op {
    %found = transform.num_associations %subject : (!op) -> !transform.param<i64>
    %none = transform.param.constant 0 -> !transform.param<i64>
    transform.match.param.cmpi ne %found, %none : !transform.param<i64>  // The payload has no such name.
    %scopes = transform.get_parent_op %subject : (!op) -> !op
    transform.yield %scopes : !op
  }

  // Writes decisions into the payload's slots. A cut's slot is the table from which ranks take their ranges.
  transform.named_sequence @fill(%slots: !op {transform.readonly}, %values: !param {transform.readonly}) {
    transform.foreach %slots, %values : !op, !param {
    ^bb0(%slot: !op, %stated: !param):
      %planned = transform.dlti.query ["planned"] at %slot : (!op) -> !param
      transform.include @expect failures(propagate) (%slot, %stated, %planned) : (!op, !param, !param) -> ()
      transform.annotate %slot "value" = %stated : !op, !param
      transform.annotate %slot "meshdsl.met" : !op
    }
    transform.yield
  }

  // The helpers' buffers and messages suit one plan, so any other stops the script.
  transform.named_sequence @expect(%op: !op {transform.readonly}, %found: !param {transform.readonly}, %planned: !param {transform.readonly}) {
    %distinct = transform.merge_handles deduplicate %found, %planned : !param
    %first, %second = transform.split_handle %distinct {fail_on_payload_too_small = false} : (!param) -> (!param, !param)
    transform.foreach %second : !param {
    ^bb0(%other: !param):
      transform.debug.emit_param_as_remark %other, "the helpers were written for" at %op : !param, !op
      transform.debug.emit_param_as_remark %first, "and not for" at %op : !param, !op
      transform.split_handle %distinct : (!param) -> !param  // Get new helpers from `meshdsl emit --schedule`.
    }
    transform.yield
  }

  // Turns the payload into the program that every rank runs.
  transform.named_sequence @partition(%module: !op {transform.consumed}) {
$splits
    transform.include @check_tables failures(propagate) (%module) : (!op) -> ()
    transform.include @check_all_met failures(propagate) (%module) : (!op) -> ()
$localise
    transform.include @insert_steps failures(propagate) (%module) : (!op) -> ()
    transform.include @simplify failures(propagate) (%module) : (!op) -> ()
    transform.yield
  }

  // Splits loop $loop of the linalg ops at both ends of a rank's range, and keeps the middle piece.
  transform.named_sequence @keep_range_of_d$loop(%module: !op {transform.readonly}) {
    %dropped = transform.param.constant false -> !param
    %begins = transform.structured.match attributes {meshdsl.begin = $loop} in %module : (!op) -> !op
    %sizes = transform.structured.match attributes {meshdsl.size = $loop} in %module : (!op) -> !op
    transform.foreach %begins, %sizes : !op, !op {
    ^bb0(%begin: !op, %size: !op):
      %scope = transform.get_parent_op %begin : (!op) -> !op
      %kernel = transform.structured.match attributes {meshdsl.piece = true} in %scope : (!op) -> !op
      %below, %rest = transform.include @split_d$loop failures(propagate) (%kernel, %begin) : (!op, !op) -> (!op, !op)
      %mine, %above = transform.include @split_d$loop failures(propagate) (%rest, %size) : (!op, !op) -> (!op, !op)
      transform.annotate %below "meshdsl.piece" = %dropped : !op, !param
      transform.annotate %above "meshdsl.piece" = %dropped : !op, !param
      transform.verify %mine : !op
    }
    transform.yield
  }

  transform.named_sequence @split_d$loop(%kernel: !op {transform.consumed}, %point: !op {transform.readonly}) -> (!op, !op) {
    %pieces = transform.structured.split %kernel after %point {dimension = $loop} : !op, !op
    %first, %second = transform.split_handle %pieces : (!op) -> (!op, !op)
    transform.annotate %point "meshdsl.met" : !op
    transform.yield %first, %second : !op, !op
  }

  // The payload has each table twice. CSE merges the two unless one was changed.
  transform.named_sequence @check_tables(%module: !op {transform.readonly}) {
    %tables = transform.structured.match attributes {meshdsl.table} in %module : (!op) -> !op
    transform.foreach %tables : !op {
    ^bb0(%table: !op):
      transform.apply_cse to %table : !op
      %copies = transform.structured.match ops {["arith.constant"]} in %table : (!op) -> !op
      transform.split_handle %copies {pass_through_empty_handle = false} : (!op) -> !op  // A table was changed.
      transform.annotate %table "meshdsl.met" : !op
    }
    transform.yield
  }

  // Every slot must have been filled, every range used, and every table checked.
  transform.named_sequence @check_all_met(%module: !op {transform.readonly}) {
    %met = transform.structured.match attributes {meshdsl.met} in %module : (!op) -> !op
    %all = transform.structured.match attributes {meshdsl.required} in %module : (!op) -> !op
    %stated = transform.num_associations %met : (!op) -> !transform.param<i64>
    %planned = transform.num_associations %all : (!op) -> !transform.param<i64>
    transform.match.param.cmpi eq %stated, %planned : !transform.param<i64>  // A statement is missing.
    transform.yield
  }

  // The slices that the splits made for the kept piece become windows of the rank's own buffers.
  // The other pieces are then dead code.
  transform.named_sequence @localise_pieces(%module: !op {transform.readonly}) {
    %pieces = transform.structured.match attributes {meshdsl.piece = true} in %module : (!op) -> !op
    %operand_lists = transform.structured.match attributes {meshdsl.operands} in %module : (!op) -> !op
    %readers = transform.structured.match attributes {meshdsl.helper = "windows"} in %module : (!op) -> !op
    %writers = transform.structured.match attributes {meshdsl.helper = "results"} in %module : (!op) -> !op
    transform.foreach %pieces, %operand_lists, %readers, %writers : !op, !op, !op, !op {
    ^bb0(%piece: !op, %operand_list: !op, %reader: !op, %writer: !op):
      %tensors = transform.get_operand %operand_list[all] : (!op) -> !value
      %operands = transform.get_operand %piece[all] : (!op) -> !value
      %producers = transform.get_defining_op %operands : (!value) -> !op
      %slices = transform.select "tensor.extract_slice" in %producers : (!op) -> !op
      %windows = transform.get_result %slices[all] : (!op) -> !value
      %to_read = transform.merge_handles %tensors, %windows : !value
      transform.func.cast_and_call %reader(%to_read) -> %windows before %piece : (!op, !value, !value, !op) -> !op

      %scope = transform.get_parent_op %piece : (!op) -> !op
      %end = transform.structured.match ops {["scf.yield"]} in %scope : (!op) -> !op
      %results = transform.get_operand %end[all] : (!op) -> !value
      %computed = transform.get_result %piece[all] : (!op) -> !value
      %to_write = transform.merge_handles %tensors, %computed : !value
      transform.func.cast_and_call %writer(%to_write) -> %results before %end : (!op, !value, !value, !op) -> !op
    }
    transform.yield
  }

  // On whole tensors an exchange changes nothing, and is a cast. Each becomes a call, as do the other steps.
  transform.named_sequence @insert_steps(%module: !op {transform.readonly}) {
    %steps = transform.structured.match attributes {meshdsl.step} in %module : (!op) -> !op
    %helpers = transform.structured.match attributes {meshdsl.helper = "step"} in %module : (!op) -> !op
    transform.foreach %steps, %helpers : !op, !op {
    ^bb0(%step: !op, %helper: !op):
      %operands = transform.get_operand %step[all] : (!op) -> !value
      %results = transform.get_result %step[all] : (!op) -> !value
      transform.func.cast_and_call %helper(%operands) -> %results after %step : (!op, !value, !value, !op) -> !op
    }
    transform.yield
  }

  // After inlining, the casts between global and local types cancel in pairs, if their layouts agree.
  // Each inlined call moves the rest of its block, so the scopes are dissolved only afterwards.
  transform.named_sequence @simplify(%module: !op {transform.consumed}) {
    %inlined = transform.apply_registered_pass "inline" with options = {"default-pipeline" = ""} to %module : (!op) -> !op
    %merged = transform.apply_registered_pass "cse" to %inlined : (!op) -> !op
    %folded = transform.apply_registered_pass "canonicalize" to %merged : (!op) -> !op
    %spmd = transform.apply_registered_pass "symbol-dce" to %folded : (!op) -> !op
    %casts = transform.structured.match attributes {meshdsl.layout} in %spmd : (!op) -> !op
    %slots = transform.structured.match attributes {meshdsl.required} in %spmd : (!op) -> !op
    %scaffolding = transform.merge_handles %casts, %slots : !op
    %left = transform.num_associations %scaffolding : (!op) -> !transform.param<i64>
    %none = transform.param.constant 0 -> !transform.param<i64>
    transform.match.param.cmpi eq %left, %none : !transform.param<i64>  // Layouts disagree, or a cut is unset.
    transform.yield
  }
