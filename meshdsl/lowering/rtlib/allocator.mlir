// `memref.alloc` and `memref.dealloc` become calls of the first two functions. They align by hand, because
// glibc's `aligned_alloc` is slow and fragments the heap. Before a buffer stand its size and its block's start.
//
// glibc unmaps a freed block of 32 MiB or more, so the next one pays for all its pages again. If the runtime
// gives a table, such buffers stay in it as spares. Any thread may use that, so a slot is only ever swapped.

llvm.mlir.global internal @meshdsl_the_spares(0 : i64) : i64
llvm.mlir.global internal @meshdsl_the_spare_slots(0 : i64) : i64

llvm.func @malloc(i64) -> !llvm.ptr
llvm.func @madvise(!llvm.ptr, i64, i32) -> i32
llvm.func @free(!llvm.ptr)

llvm.func @_mlir_memref_to_llvm_aligned_alloc(%alignment: i64, %bytes: i64) -> (!llvm.ptr {llvm.noalias})
    attributes {no_inline} {
  %null = llvm.mlir.zero : !llvm.ptr
  %large = arith.constant 0x400000 : i64
  %is_large = arith.cmpi uge, %bytes, %large : i64
  llvm.cond_br %is_large, ^search, ^allocate
^search:
  %spare = func.call @meshdsl_take_spare(%alignment, %bytes) : (i64, i64) -> !llvm.ptr
  %is_found = llvm.icmp "ne" %spare, %null : !llvm.ptr
  llvm.cond_br %is_found, ^reuse, ^make_room
^reuse:
  llvm.return %spare : !llvm.ptr
^make_room:  // So spares never add to the peak of large buffers.
  llvm.call @meshdsl_free_spares() : () -> ()
  llvm.br ^allocate
^allocate:
  %header = arith.constant 16 : i64
  %extra = arith.addi %alignment, %header : i64
  %total = arith.addi %bytes, %extra : i64
  %block = llvm.call @malloc(%total) : (i64) -> !llvm.ptr
  %failed = llvm.icmp "eq" %block, %null : !llvm.ptr
  scf.if %failed {
    %out_of_memory = arith.constant -1 : i64
    func.call @meshdsl_fail(%out_of_memory, %bytes) : (i64, i64) -> ()
  }
  %start = llvm.ptrtoint %block : !llvm.ptr to i64
  // Ask Linux for huge pages from 4 MiB up, as NumPy does. Small ones take longer to map than to fill.
  scf.if %is_large {
    %page_mask = arith.constant -4096 : i64
    %page_start = arith.andi %start, %page_mask : i64
    %page = llvm.inttoptr %page_start : i64 to !llvm.ptr
    %huge_pages = arith.constant 14 : i32
    %code = llvm.call @madvise(%page, %total, %huge_pages) : (!llvm.ptr, i64, i32) -> i32
  }
  %latest = arith.addi %start, %extra : i64
  %excess = arith.remui %latest, %alignment : i64
  %skipped = arith.subi %extra, %excess : i64
  %buffer = llvm.getelementptr %block[%skipped] : (!llvm.ptr, i64) -> !llvm.ptr, i8
  %size_slot = llvm.getelementptr %buffer[-2] : (!llvm.ptr) -> !llvm.ptr, i64
  %block_slot = llvm.getelementptr %buffer[-1] : (!llvm.ptr) -> !llvm.ptr, !llvm.ptr
  llvm.store %bytes, %size_slot : i64, !llvm.ptr
  llvm.store %block, %block_slot : !llvm.ptr, !llvm.ptr
  llvm.return %buffer : !llvm.ptr
}

// If LLVM looked inside, it would see another pointer freed, and move reads of the buffer past the call.
// Unless the load is volatile, LLVM hoists it into the callers, with the same effect.
llvm.func @_mlir_memref_to_llvm_free(%buffer: !llvm.ptr) attributes {no_inline, optimize_none} {
  %size_slot = llvm.getelementptr %buffer[-2] : (!llvm.ptr) -> !llvm.ptr, i64
  %bytes = llvm.load volatile %size_slot : !llvm.ptr -> i64
  %unmapped = arith.constant 0x2000000 : i64
  %is_worth_keeping = arith.cmpi uge, %bytes, %unmapped : i64
  scf.if %is_worth_keeping {
    func.call @meshdsl_keep_spare(%buffer, %bytes) : (!llvm.ptr, i64) -> ()
  } else {
    func.call @meshdsl_release(%buffer) : (!llvm.ptr) -> ()
  }
  llvm.return
}

llvm.func @meshdsl_keep_spares_in(%table: !llvm.ptr, %count: i64) {
  %count_slot = llvm.mlir.addressof @meshdsl_the_spare_slots : !llvm.ptr
  %table_slot = llvm.mlir.addressof @meshdsl_the_spares : !llvm.ptr
  llvm.store %count, %count_slot : i64, !llvm.ptr
  llvm.store %table, %table_slot : !llvm.ptr, !llvm.ptr
  llvm.return
}

llvm.func @meshdsl_free_spares() {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %null = llvm.mlir.zero : !llvm.ptr
  %slots = func.call @meshdsl_spare_slots() : () -> i64
  scf.for %at = %zero to %slots step %one : i64 {
    %spare = func.call @meshdsl_swap_spare(%at, %null) : (i64, !llvm.ptr) -> !llvm.ptr
    func.call @meshdsl_release(%spare) : (!llvm.ptr) -> ()
  }
  llvm.return
}

// It takes the first slot, and the others move on to the next free one. In a full table the oldest is freed.
func.func private @meshdsl_keep_spare(%buffer: !llvm.ptr, %bytes: i64) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %null = llvm.mlir.zero : !llvm.ptr
  %slots = call @meshdsl_spare_slots() : () -> i64
  %has_table = arith.cmpi ne, %slots, %zero : i64
  scf.if %has_table {
    func.call @meshdsl_offer_pages(%buffer, %bytes) : (!llvm.ptr, i64) -> ()
  }
  %oldest = scf.for %at = %zero to %slots step %one iter_args(%moving = %buffer) -> !llvm.ptr : i64 {
    %is_placed = llvm.icmp "eq" %moving, %null : !llvm.ptr
    %next = scf.if %is_placed -> !llvm.ptr {
      scf.yield %null : !llvm.ptr
    } else {
      %displaced = func.call @meshdsl_swap_spare(%at, %moving) : (i64, !llvm.ptr) -> !llvm.ptr
      scf.yield %displaced : !llvm.ptr
    }
    scf.yield %next : !llvm.ptr
  }
  call @meshdsl_release(%oldest) : (!llvm.ptr) -> ()
  return
}

// One of just this size, or null.
func.func private @meshdsl_take_spare(%alignment: i64, %bytes: i64) -> !llvm.ptr {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %null = llvm.mlir.zero : !llvm.ptr
  %slots = call @meshdsl_spare_slots() : () -> i64
  cf.br ^test(%zero : i64)
^test(%at: i64):
  %is_inside = arith.cmpi slt, %at, %slots : i64
  cf.cond_br %is_inside, ^take, ^end(%null : !llvm.ptr)
^take:
  %next = arith.addi %at, %one : i64
  %spare = call @meshdsl_swap_spare(%at, %null) : (i64, !llvm.ptr) -> !llvm.ptr
  %is_empty = llvm.icmp "eq" %spare, %null : !llvm.ptr
  cf.cond_br %is_empty, ^test(%next : i64), ^compare
^compare:
  %size_slot = llvm.getelementptr %spare[-2] : (!llvm.ptr) -> !llvm.ptr, i64
  %size = llvm.load %size_slot : !llvm.ptr -> i64
  %address = llvm.ptrtoint %spare : !llvm.ptr to i64
  %excess = arith.remui %address, %alignment : i64
  %has_size = arith.cmpi eq, %size, %bytes : i64
  %is_aligned = arith.cmpi eq, %excess, %zero : i64
  %fits = arith.andi %has_size, %is_aligned : i1
  cf.cond_br %fits, ^end(%spare : !llvm.ptr), ^put_back
^put_back:
  %displaced = call @meshdsl_swap_spare(%at, %spare) : (i64, !llvm.ptr) -> !llvm.ptr
  call @meshdsl_release(%displaced) : (!llvm.ptr) -> ()
  cf.br ^test(%next : i64)
^end(%found: !llvm.ptr):
  return %found : !llvm.ptr
}

// If memory runs short, Linux may take back the buffer's whole pages, each until it is written again.
func.func private @meshdsl_offer_pages(%buffer: !llvm.ptr, %bytes: i64) {
  %largest_page = arith.constant 0x10000 : i64
  %page_mask = arith.constant -0x10000 : i64
  %lazily_free = arith.constant 8 : i32
  %start = llvm.ptrtoint %buffer : !llvm.ptr to i64
  %inside = arith.addi %start, %largest_page : i64
  %end = arith.addi %start, %bytes : i64
  %pages_start = arith.andi %inside, %page_mask : i64
  %pages_end = arith.andi %end, %page_mask : i64
  %length = arith.subi %pages_end, %pages_start : i64
  %pages = llvm.inttoptr %pages_start : i64 to !llvm.ptr
  %code = llvm.call @madvise(%pages, %length, %lazily_free) : (!llvm.ptr, i64, i32) -> i32
  return
}

func.func private @meshdsl_spare_slots() -> i64 {
  %count_slot = llvm.mlir.addressof @meshdsl_the_spare_slots : !llvm.ptr
  %count = llvm.load %count_slot : !llvm.ptr -> i64
  return %count : i64
}

func.func private @meshdsl_swap_spare(%at: i64, %new: !llvm.ptr) -> !llvm.ptr {
  %table_slot = llvm.mlir.addressof @meshdsl_the_spares : !llvm.ptr
  %table = llvm.load %table_slot : !llvm.ptr -> !llvm.ptr
  %slot = llvm.getelementptr %table[%at] : (!llvm.ptr, i64) -> !llvm.ptr, !llvm.ptr
  %old = llvm.atomicrmw xchg %slot, %new acq_rel : !llvm.ptr, !llvm.ptr
  return %old : !llvm.ptr
}

// Like `free`, it takes null too.
func.func private @meshdsl_release(%buffer: !llvm.ptr) {
  %null = llvm.mlir.zero : !llvm.ptr
  %is_buffer = llvm.icmp "ne" %buffer, %null : !llvm.ptr
  scf.if %is_buffer {
    %block_slot = llvm.getelementptr %buffer[-1] : (!llvm.ptr) -> !llvm.ptr, !llvm.ptr
    %block = llvm.load volatile %block_slot : !llvm.ptr -> !llvm.ptr
    llvm.call @free(%block) : (!llvm.ptr) -> ()
  }
  return
}
