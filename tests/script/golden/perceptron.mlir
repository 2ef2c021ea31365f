  transform.named_sequence @__transform_main(%module: !op {transform.consumed}) {
    // The program and its mesh
    %mlp = transform.structured.match attributes {sym_name = "mlp"} in %module : (!op) -> !op
    %mlp.mesh = transform.param.constant [["data", 2], ["model", 2]] -> !param
    transform.include @on_mesh failures(propagate) (%mlp, %mlp.mesh) : (!op, !param) -> ()

    // The cuts: the boundaries of the pieces, and the axes that they go along
    %data = transform.param.constant dense<[0, 4, 7]> : tensor<3xindex, "data"> -> !param
    %whole = transform.param.constant [] -> !param
    %model = transform.param.constant dense<[0, 6, 11]> : tensor<3xindex, "model"> -> !param

    // <program>:3: an argument, f32[7, 5]
    %x = transform.structured.match attributes {meshdsl.tensor = "x"} in %mlp : (!op) -> !op
    transform.include @shard_2d failures(propagate) (%x, %data, %whole) : (!op, !param, !param) -> ()
    // <program>:3: an argument, f32[5, 11]
    %w1 = transform.structured.match attributes {meshdsl.tensor = "w1"} in %mlp : (!op) -> !op
    transform.include @shard_2d failures(propagate) (%w1, %whole, %model) : (!op, !param, !param) -> ()
    // <program>:3: an argument, f32[11, 3]
    %w2 = transform.structured.match attributes {meshdsl.tensor = "w2"} in %mlp : (!op) -> !op
    transform.include @shard_2d failures(propagate) (%w2, %model, %whole) : (!op, !param, !param) -> ()
    // <program>:11: a fill over (d0, d1) gives [7@data, 11@model]
    %h_zeros = transform.structured.match attributes {meshdsl.kernel = "h_zeros"} in %mlp : (!op) -> !op
    transform.include @distribute_2d failures(propagate) (%h_zeros, %data, %model) : (!op, !param, !param) -> ()
    // <program>:12: linalg.matmul over (d0, d1, reduction d2) gives [7@data, 11@model]
    %h = transform.structured.match attributes {meshdsl.kernel = "h"} in %mlp : (!op) -> !op
    transform.include @distribute_3d failures(propagate) (%h, %data, %model, %whole) : (!op, !param, !param, !param) -> ()
    // <program>:14: linalg.generic over (d0, d1) gives [7@data, 11@model]
    %active = transform.structured.match attributes {meshdsl.kernel = "active"} in %mlp : (!op) -> !op
    transform.include @distribute_2d failures(propagate) (%active, %data, %model) : (!op, !param, !param) -> ()
    // <program>:16: a fill over (d0, d1) gives [7@data, 3]
    %y_zeros = transform.structured.match attributes {meshdsl.kernel = "y_zeros"} in %mlp : (!op) -> !op
    transform.include @distribute_2d failures(propagate) (%y_zeros, %data, %whole) : (!op, !param, !param) -> ()
    // <program>:17: linalg.matmul over (d0, d1, reduction d2) gives [7@data, 3] in partial sums along "model"
    %y = transform.structured.match attributes {meshdsl.kernel = "y"} in %mlp : (!op) -> !op
    transform.include @distribute_3d failures(propagate) (%y, %data, %whole, %model) : (!op, !param, !param, !param) -> ()
    // <program>:17: "y" splits a reduction
    %y.all_reduce = transform.structured.match attributes {meshdsl.all_reduce = "y"} in %mlp : (!op) -> !op
    %y.algorithm = transform.param.constant "recursive_doubling" -> !param
    %y.timing = transform.param.constant "blocking" -> !param
    transform.include @exchange failures(propagate) (%y.all_reduce, %y.algorithm, %y.timing) : (!op, !param, !param) -> ()
    // <program>:17: a result, f32[7, 3]
    %y.tensor = transform.structured.match attributes {meshdsl.tensor = "y"} in %mlp : (!op) -> !op
    transform.include @shard_2d failures(propagate) (%y.tensor, %data, %whole) : (!op, !param, !param) -> ()

    transform.include @partition failures(propagate) (%module) : (!op) -> ()
    transform.yield
