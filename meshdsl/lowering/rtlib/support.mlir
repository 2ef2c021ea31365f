// Functions that every compiled program is linked with.
//
// MPI handles are 64 bits wide here. Those of MPICH have 32, and are read from the low half of the register.

llvm.mlir.global internal @meshdsl_the_communicator(0 : i64) : i64
llvm.mlir.global internal @meshdsl_the_handles(0 : i64) : i64
llvm.mlir.global internal @meshdsl_the_rank(0 : i64) : i64
llvm.mlir.global internal @meshdsl_the_failure_handler(0 : i64) : i64

llvm.func @MPI_Isend(!llvm.ptr, i32, i64, i32, i32, i64, !llvm.ptr) -> i32
llvm.func @MPI_Irecv(!llvm.ptr, i32, i64, i32, i32, i64, !llvm.ptr) -> i32
llvm.func @MPI_Wait(!llvm.ptr, !llvm.ptr) -> i32
llvm.func @MPI_Comm_split(i64, i32, i32, !llvm.ptr) -> i32
llvm.func @MPI_Allreduce(i64, i64, i32, i64, i64, i64) -> i32
llvm.func @sched_yield() -> i32

llvm.func @meshdsl_bind(%communicator: i64, %handles: !llvm.ptr, %rank: i64, %handler: i64) {
  %communicator_slot = llvm.mlir.addressof @meshdsl_the_communicator : !llvm.ptr
  %handles_slot = llvm.mlir.addressof @meshdsl_the_handles : !llvm.ptr
  %rank_slot = llvm.mlir.addressof @meshdsl_the_rank : !llvm.ptr
  %handler_slot = llvm.mlir.addressof @meshdsl_the_failure_handler : !llvm.ptr
  llvm.store %communicator, %communicator_slot : i64, !llvm.ptr
  llvm.store %handles, %handles_slot : !llvm.ptr, !llvm.ptr
  llvm.store %rank, %rank_slot : i64, !llvm.ptr
  llvm.store %handler, %handler_slot : i64, !llvm.ptr
  llvm.return
}

func.func private @meshdsl_communicator() -> i64 {
  %slot = llvm.mlir.addressof @meshdsl_the_communicator : !llvm.ptr
  %communicator = llvm.load %slot : !llvm.ptr -> i64
  return %communicator : i64
}

func.func private @meshdsl_handle_slot(%position: i64) -> !llvm.ptr {
  %handles_slot = llvm.mlir.addressof @meshdsl_the_handles : !llvm.ptr
  %handles = llvm.load %handles_slot : !llvm.ptr -> !llvm.ptr
  %slot = llvm.getelementptr %handles[%position] : (!llvm.ptr, i64) -> !llvm.ptr, i64
  return %slot : !llvm.ptr
}

func.func private @meshdsl_handle(%position: i64) -> i64 {
  %slot = call @meshdsl_handle_slot(%position) : (i64) -> !llvm.ptr
  %handle = llvm.load %slot : !llvm.ptr -> i64
  return %handle : i64
}

func.func private @meshdsl_rank() -> index {
  %slot = llvm.mlir.addressof @meshdsl_the_rank : !llvm.ptr
  %number = llvm.load %slot invariant : !llvm.ptr -> i64
  %rank = arith.index_cast %number : i64 to index
  return %rank : index
}

func.func private @meshdsl_fail(%failure: i64, %detail: i64) {
  %slot = llvm.mlir.addressof @meshdsl_the_failure_handler : !llvm.ptr
  %handler = llvm.load %slot : !llvm.ptr -> !llvm.ptr
  llvm.call %handler(%failure, %detail) : !llvm.ptr, (i64, i64) -> ()
  llvm.unreachable
}

// A request is passed around by value. MPI only needs it in memory during a call.

func.func private @meshdsl_isend(%start: index, %bytes: i32, %peer: i32, %tag: i32, %communicator: i64) -> i64 {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %slot = llvm.alloca %one x i64 : (i64) -> !llvm.ptr
  llvm.store %zero, %slot : i64, !llvm.ptr
  %address = arith.index_cast %start : index to i64
  %data = llvm.inttoptr %address : i64 to !llvm.ptr
  %type = call @meshdsl_handle(%zero) : (i64) -> i64
  %code = llvm.call @MPI_Isend(%data, %bytes, %type, %peer, %tag, %communicator, %slot)
      : (!llvm.ptr, i32, i64, i32, i32, i64, !llvm.ptr) -> i32
  %request = llvm.load %slot : !llvm.ptr -> i64
  return %request : i64
}

func.func private @meshdsl_irecv(%start: index, %bytes: i32, %peer: i32, %tag: i32, %communicator: i64) -> i64 {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %slot = llvm.alloca %one x i64 : (i64) -> !llvm.ptr
  llvm.store %zero, %slot : i64, !llvm.ptr
  %address = arith.index_cast %start : index to i64
  %data = llvm.inttoptr %address : i64 to !llvm.ptr
  %type = call @meshdsl_handle(%zero) : (i64) -> i64
  %code = llvm.call @MPI_Irecv(%data, %bytes, %type, %peer, %tag, %communicator, %slot)
      : (!llvm.ptr, i32, i64, i32, i32, i64, !llvm.ptr) -> i32
  %request = llvm.load %slot : !llvm.ptr -> i64
  return %request : i64
}

func.func private @meshdsl_wait(%request: i64) {
  %one = arith.constant 1 : i64
  %slot = llvm.alloca %one x i64 : (i64) -> !llvm.ptr
  llvm.store %request, %slot : i64, !llvm.ptr
  // The libraries disagree on MPI_STATUS_IGNORE, so this is room for any library's status.
  %status = llvm.alloca %one x !llvm.array<8 x i64> : (i64) -> !llvm.ptr
  %code = llvm.call @MPI_Wait(%slot, %status) : (!llvm.ptr, !llvm.ptr) -> i32
  return
}

// A group is split off once, however often its exchange runs. The runtime frees it.
func.func private @meshdsl_group(%position: i64, %communicator: i64, %color: i32, %key: i32) -> i64 {
  %zero = arith.constant 0 : i64
  %slot = call @meshdsl_handle_slot(%position) : (i64) -> !llvm.ptr
  %earlier = llvm.load %slot : !llvm.ptr -> i64
  %is_first = arith.cmpi eq, %earlier, %zero : i64
  scf.if %is_first {
    %code = llvm.call @MPI_Comm_split(%communicator, %color, %key, %slot) : (i64, i32, i32, !llvm.ptr) -> i32
  }
  %group = llvm.load %slot : !llvm.ptr -> i64
  return %group : i64
}

func.func private @meshdsl_allreduce(%start: index, %count: i32, %in_place: i64, %type: i64, %op: i64, %group: i64) {
  %data = arith.index_cast %start : index to i64
  %code = llvm.call @MPI_Allreduce(%in_place, %data, %count, %type, %op, %group)
      : (i64, i64, i32, i64, i64, i64) -> i32
  return
}
