module attributes {meshdsl.may_approximate} {
  func.func @f(%arg0: f32, %arg1: f32) -> (f32, f32) {
    %cst = arith.constant 3.000000e+00 : f32
    %0 = arith.extf %arg0 : f32 to f64
    %1 = arith.mulf %0, %0 : f64
    %2 = arith.mulf %1, %0 : f64
    %3 = arith.truncf %2 : f64 to f32
    %4 = math.powf %arg0, %arg1 : f32
    return %3, %4 : f32, f32
  }
}
