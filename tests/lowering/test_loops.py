"""Extrema, windows, column sums and transposes, each of which has loops of its own shape."""

import numpy as np

from tests.lowering.kernels import Kernel, Program

SUM = "%r = arith.addf %a, %o : ELEMENT"
EXTREMA = {"maximumf": np.maximum, "minimumf": np.minimum, "maxnumf": np.fmax, "minnumf": np.fmin}


def test_extrema_of_rows_with_nans_and_infinities():
    program = Program()
    for element in ("f32", "f64"):
        kernel = Kernel("i,j; i", {"i": 7, "j": 150}, element)
        x = np.random.default_rng(0).standard_normal((7, 150)).astype(kernel.random(0).dtype)
        x[0, 70], x[1, 149], x[2], x[3, 5:7] = np.nan, -np.nan, np.nan, [np.inf, -np.inf]
        x[4], x[5] = -abs(x[4]), abs(x[5])
        for name, function in EXTREMA.items():
            start, body = 9.0 if "min" in name else -9.0, f"%r = arith.{name} %o, %a : ELEMENT"
            result = program.apply(kernel, program.given(kernel, x), body, start)
            program.expect(result, kernel, function.reduce(x, axis=1, initial=start))
    assert "arith.maxsi" in program.loops()
    program.check()


def test_a_position_that_nothing_reads_is_not_computed():
    program, kernel = Program(), Kernel("i,j; i", {"i": 3, "j": 40})
    [given], x = program.given(kernel, kernel.random(0)), kernel.random(0)
    program.code = f"""{kernel.filled("%low", -9.0)}
      %nowhere = arith.constant dense<0> : tensor<3xindex>
      %peak, %position = linalg.generic {{iterator_types = ["parallel", "reduction"], indexing_maps = [
          affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i)>]}}
          ins({given} : tensor<3x40xf32>) outs(%low, %nowhere : tensor<3xf32>, tensor<3xindex>) {{
      ^bb0(%a: f32, %best: f32, %at: index):
        %j = linalg.index 1 : index
        %beats = arith.cmpf ogt, %a, %best : f32
        %larger = arith.maximumf %a, %best : f32
        %where = arith.select %beats, %j, %at : index
        linalg.yield %larger, %where : f32, index
      }} -> (tensor<3xf32>, tensor<3xindex>)
    """
    program.expect("%peak", kernel, x.max(1))
    assert "linalg.index" not in program.buffers()
    program.check()


def test_windows_and_columns():
    program, window = Program(), {"n": 2, "h": 5, "w": 19, "c": 21, "i": 3, "j": 2}
    for kernel in [
        Kernel("n,2*h+i,2*w+j,c; i,j,c; n,h,w,c", window),
        Kernel("n,c,h+2*i,2*w+j; c,i,j; n,c,h,w", window, "f64"),
        Kernel("i,j; i; j", {"i": 100, "j": 4500}),
    ]:
        inputs, body = [kernel.random(0), kernel.random(1)], "%p = arith.addf %a, %b : ELEMENT\n"
        result = program.apply(kernel, program.given(kernel, *inputs), body + SUM.replace("%a", "%p"), 3.0)
        program.expect(result, kernel, kernel.reduced(np.add(*kernel.spread(*inputs))) + 3)
    program.check()


def test_transposes_with_ragged_edges():
    program, sizes = Program(), {"b": 2, "i": 45, "j": 83}
    for element, add in {"f32": "addf", "f64": "addf", "i32": "addi", "i8": "addi"}.items():
        kernel = Kernel("j,b,i; i,j; b,i,j", sizes, element)
        inputs, body = [kernel.random(0), kernel.random(1)], f"%r = arith.{add} %a, %b : ELEMENT"
        result = program.apply(kernel, program.given(kernel, *inputs), body)
        program.expect(result, kernel, np.add(*kernel.spread(*inputs)))
    assert "vector.shuffle" in program.loops()
    program.check()


def test_short_rows_run_as_one():
    program, sizes = Program(), {"b": 5, "i": 7, "j": 3}
    for subscripts in [
        "b,i,j; b,i,j; b,i,j",
        "b,i,j; i,j; b,i,j",
        "b,i,j; b; b",
        "b,i,j; i; b,i,j",
        "b,i,j; j,i; b",
    ]:
        kernel = Kernel(subscripts, sizes)
        inputs, body = [kernel.random(0), kernel.random(1)], "%p = arith.subf %a, %b : ELEMENT\n"
        result = program.apply(kernel, program.given(kernel, *inputs), body + SUM.replace("%a", "%p"), 3.0)
        program.expect(result, kernel, kernel.reduced(np.subtract(*kernel.spread(*inputs))) + 3)
    assert "memref<1x1x105xf32" in program.loops()
    program.check()


def test_searches_take_their_elements_in_turn():
    program, kernel = Program(), Kernel("i,j; i", {"i": 6, "j": 205})
    x = np.random.default_rng(0).integers(0, 30, (6, 205)).astype(np.float32)
    x[0], x[1], x[2, 204], x[3, [70, 140]], x[4, 0] = np.arange(205), 7, 99, np.nan, 99
    [given] = program.given(kernel, x)
    program.code = f"""{kernel.filled("%low", -9.0)}
      %nowhere = arith.constant dense<-1> : tensor<6xi64>"""
    for test, beats in {"ogt": np.greater, "oge": np.greater_equal, "ugt": lambda a, b: not a <= b}.items():
        positions = []
        for row in x:
            best, at = -9, -1
            for j, each in enumerate(row):
                best, at = (each, j) if beats(each, best) else (best, at)
            positions.append(at)
        program.code += f"""
          %peak_{test}, {program.result(positions, "6xi64")} = linalg.generic {{
              iterator_types = ["parallel", "reduction"], indexing_maps = [
              affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i)>]}}
              ins({given} : tensor<6x205xf32>) outs(%low, %nowhere : tensor<6xf32>, tensor<6xi64>) {{
          ^bb0(%a: f32, %best: f32, %at: i64):
            %j = linalg.index 1 : index
            %here = arith.index_cast %j : index to i64
            %beats = arith.cmpf {test}, %a, %best : f32
            %larger = arith.select %beats, %a, %best : f32
            %where = arith.select %beats, %here, %at : i64
            linalg.yield %larger, %where : f32, i64
          }} -> (tensor<6xf32>, tensor<6xi64>)
        """
    assert "arith.ori" in program.loops()
    program.check()


def test_sums_that_are_written_otherwise():
    program, kernel = Program(), Kernel("i,j; i,j; i", {"i": 3, "j": 150})
    x, y = kernel.random(0), kernel.random(1)
    holed, test = np.where(x > y, x, np.nan), "%c = arith.cmpf ogt, %a, %b : f32\n"
    for first, body, terms in [
        (holed, test + "%s = arith.addf %a, %o : f32\n%r = arith.select %c, %s, %o : f32", x * (x > y)),
        (x, test + "%s = arith.subf %o, %a : f32\n%r = arith.select %c, %o, %s : f32", -x * (x <= y)),
        (x, "%r = math.fma %a, %b, %o : f32", x * y),
        (x, "%s = arith.addf %o, %a : f32\n%r = arith.subf %s, %b : f32", x - y),
    ]:
        result = program.apply(kernel, program.given(kernel, first, y), body, 3.0)
        program.expect(result, kernel, terms.sum(1) + 3)
    loops = program.loops()
    assert loops.count("fastmath<reassoc,contract>") == 5
    assert loops.count("fastmath<reassoc>}> : (f64, f64)") == 4
    program.check()
