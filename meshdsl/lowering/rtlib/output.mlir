// A program that prints or saves calls back into the runtime, which gathers the values and writes them.

llvm.mlir.global internal @meshdsl_the_output_handler(0 : i64) : i64

llvm.func @meshdsl_output_to(%handler: i64) {
  %slot = llvm.mlir.addressof @meshdsl_the_output_handler : !llvm.ptr
  llvm.store %handler, %slot : i64, !llvm.ptr
  llvm.return
}

func.func private @meshdsl_output(%number: index, %addresses: index) {
  %slot = llvm.mlir.addressof @meshdsl_the_output_handler : !llvm.ptr
  %handler = llvm.load %slot : !llvm.ptr -> !llvm.ptr
  %output = arith.index_cast %number : index to i64
  %table = arith.index_cast %addresses : index to i64
  llvm.call %handler(%output, %table) : !llvm.ptr, (i64, i64) -> ()
  return
}
