// Blocks of words that outlast a call. Each has a slot in the table of handles, and the runtime frees it.

llvm.func @realloc(!llvm.ptr, i64) -> !llvm.ptr

func.func private @meshdsl_kept_block(%position: index) -> index {
  %number = arith.index_cast %position : index to i64
  %block = call @meshdsl_handle(%number) : (i64) -> i64
  %address = arith.index_cast %block : i64 to index
  return %address : index
}

func.func private @meshdsl_keep_block(%position: index, %words: index) -> index {
  %number = arith.index_cast %position : index to i64
  %slot = call @meshdsl_handle_slot(%number) : (i64) -> !llvm.ptr
  %old = llvm.load %slot : !llvm.ptr -> !llvm.ptr
  %count = arith.index_cast %words : index to i64
  %word = arith.constant 8 : i64
  %bytes = arith.muli %count, %word : i64
  %new = llvm.call @realloc(%old, %bytes) : (!llvm.ptr, i64) -> !llvm.ptr
  %null = llvm.mlir.zero : !llvm.ptr
  %failed = llvm.icmp "eq" %new, %null : !llvm.ptr
  scf.if %failed {
    %out_of_memory = arith.constant -1 : i64
    func.call @meshdsl_fail(%out_of_memory, %bytes) : (i64, i64) -> ()
  }
  llvm.store %new, %slot : !llvm.ptr, !llvm.ptr
  %address = call @meshdsl_kept_block(%position) : (index) -> index
  return %address : index
}

func.func private @meshdsl_word_slot(%address: index, %at: index) -> !llvm.ptr {
  %start = arith.index_cast %address : index to i64
  %offset = arith.index_cast %at : index to i64
  %block = llvm.inttoptr %start : i64 to !llvm.ptr
  %slot = llvm.getelementptr %block[%offset] : (!llvm.ptr, i64) -> !llvm.ptr, i64
  return %slot : !llvm.ptr
}

func.func private @meshdsl_word(%address: index, %at: index) -> index {
  %slot = call @meshdsl_word_slot(%address, %at) : (index, index) -> !llvm.ptr
  %bits = llvm.load %slot : !llvm.ptr -> i64
  %word = arith.index_cast %bits : i64 to index
  return %word : index
}

func.func private @meshdsl_set_word(%address: index, %at: index, %word: index) {
  %slot = call @meshdsl_word_slot(%address, %at) : (index, index) -> !llvm.ptr
  %bits = arith.index_cast %word : index to i64
  llvm.store %bits, %slot : i64, !llvm.ptr
  return
}
