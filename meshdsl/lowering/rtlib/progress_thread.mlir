// The progress thread, linked into programs with overlapped exchanges. Only one thread calls MPI at a time.

llvm.mlir.global internal @meshdsl_the_progress_thread(0 : i64) : i64
llvm.mlir.global internal @meshdsl_kernels_are_running(0 : i64) : i64
llvm.mlir.global internal @meshdsl_messages_are_posted(0 : i64) : i64
llvm.mlir.global internal @meshdsl_the_last_yield(0 : i64) : i64

llvm.func @MPI_Query_thread(!llvm.ptr) -> i32
llvm.func @MPI_Test(!llvm.ptr, !llvm.ptr, !llvm.ptr) -> i32
llvm.func @pthread_create(!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr) -> i32
llvm.func @pthread_join(i64, !llvm.ptr) -> i32
llvm.func @usleep(i32) -> i32

// Below MPI_THREAD_SERIALIZED, or if no thread can be created, the exchanges run synchronously.
func.func private @meshdsl_start_progress_thread(%exchanges: !llvm.ptr, %closure: !llvm.ptr) attributes {no_inline} {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %success = arith.constant 0 : i32
  %serialized = arith.constant 2 : i32
  %null = llvm.mlir.zero : !llvm.ptr
  %thread_slot = llvm.mlir.addressof @meshdsl_the_progress_thread : !llvm.ptr
  %running = llvm.mlir.addressof @meshdsl_kernels_are_running : !llvm.ptr
  %posted = llvm.mlir.addressof @meshdsl_messages_are_posted : !llvm.ptr
  %level_slot = llvm.alloca %one x i32 : (i64) -> !llvm.ptr
  %0 = llvm.call @MPI_Query_thread(%level_slot) : (!llvm.ptr) -> i32
  %level = llvm.load %level_slot : !llvm.ptr -> i32
  %is_allowed = arith.cmpi sge, %level, %serialized : i32
  cf.cond_br %is_allowed, ^start, ^alone
^start:
  llvm.store %zero, %posted atomic monotonic {alignment = 8} : i64, !llvm.ptr
  llvm.store %one, %running atomic monotonic {alignment = 8} : i64, !llvm.ptr
  %code = llvm.call @pthread_create(%thread_slot, %null, %exchanges, %closure)
      : (!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr) -> i32
  %has_started = arith.cmpi eq, %code, %success : i32
  cf.cond_br %has_started, ^await, ^alone
^alone:
  llvm.store %zero, %running atomic monotonic {alignment = 8} : i64, !llvm.ptr
  %1 = llvm.call %exchanges(%closure) : !llvm.ptr, (!llvm.ptr) -> !llvm.ptr
  return
^await:
  // A new thread on this core would wait for the kernels' whole time slice, so let it post its messages first.
  %moment = arith.constant 1 : i32
  %2 = llvm.call @usleep(%moment) : (i32) -> i32
  %state = llvm.load %posted atomic monotonic {alignment = 8} : !llvm.ptr -> i64
  %must_wait = arith.cmpi eq, %state, %zero : i64
  cf.cond_br %must_wait, ^await, ^end
^end:
  return
}

func.func private @meshdsl_signal_posted() {
  %one = arith.constant 1 : i64
  %posted = llvm.mlir.addressof @meshdsl_messages_are_posted : !llvm.ptr
  llvm.store %one, %posted atomic monotonic {alignment = 8} : i64, !llvm.ptr
  return
}

// A thread that wakes may not get the core before the system's next tick, milliseconds later. So kernels call
// this now and then, and yield every million cycles.
func.func private @meshdsl_yield_core() attributes {no_inline} {
  %zero = arith.constant 0 : i64
  %limit = arith.constant 1000000 : i64
  %running = llvm.mlir.addressof @meshdsl_kernels_are_running : !llvm.ptr
  %last_slot = llvm.mlir.addressof @meshdsl_the_last_yield : !llvm.ptr
  %kernels = llvm.load %running atomic monotonic {alignment = 8} : !llvm.ptr -> i64
  %has_thread = arith.cmpi ne, %kernels, %zero : i64
  scf.if %has_thread {
    %now = llvm.call_intrinsic "llvm.readcyclecounter"() : () -> i64
    %last = llvm.load %last_slot atomic monotonic {alignment = 8} : !llvm.ptr -> i64
    %cycles = arith.subi %now, %last : i64
    %is_time = arith.cmpi ugt, %cycles, %limit : i64
    scf.if %is_time {
      llvm.store %now, %last_slot atomic monotonic {alignment = 8} : i64, !llvm.ptr
      %0 = llvm.call @sched_yield() : () -> i32
    }
  }
  return
}

func.func private @meshdsl_join_progress_thread() attributes {no_inline} {
  %zero = arith.constant 0 : i64
  %null = llvm.mlir.zero : !llvm.ptr
  %thread_slot = llvm.mlir.addressof @meshdsl_the_progress_thread : !llvm.ptr
  %running = llvm.mlir.addressof @meshdsl_kernels_are_running : !llvm.ptr
  %was_running = llvm.atomicrmw xchg %running, %zero monotonic : !llvm.ptr, i64
  %has_thread = arith.cmpi ne, %was_running, %zero : i64
  scf.if %has_thread {
    %thread = llvm.load %thread_slot : !llvm.ptr -> i64
    %0 = llvm.call @pthread_join(%thread, %null) : (i64, !llvm.ptr) -> i32
  }
  return
}

// MPI_Wait spins, and would take half of the kernels' core. While they run, poll with exponential backoff.
func.func private @meshdsl_wait_with_backoff(%request: i64) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %no = arith.constant 0 : i32
  %first_microseconds = arith.constant 10 : i32
  %most_microseconds = arith.constant 1000 : i32
  %running = llvm.mlir.addressof @meshdsl_kernels_are_running : !llvm.ptr
  %slot = llvm.alloca %one x i64 : (i64) -> !llvm.ptr
  %flag = llvm.alloca %one x i32 : (i64) -> !llvm.ptr
  %status = llvm.alloca %one x !llvm.array<8 x i64> : (i64) -> !llvm.ptr
  llvm.store %request, %slot : i64, !llvm.ptr
  cf.br ^ask(%first_microseconds : i32)
^ask(%microseconds: i32):
  %kernels = llvm.load %running atomic monotonic {alignment = 8} : !llvm.ptr -> i64
  %must_back_off = arith.cmpi ne, %kernels, %zero : i64
  cf.cond_br %must_back_off, ^poll, ^spin
^poll:
  %0 = llvm.call @MPI_Test(%slot, %flag, %status) : (!llvm.ptr, !llvm.ptr, !llvm.ptr) -> i32
  %arrived = llvm.load %flag : !llvm.ptr -> i32
  %is_pending = arith.cmpi eq, %arrived, %no : i32
  cf.cond_br %is_pending, ^sleep, ^done
^sleep:
  call @meshdsl_signal_posted() : () -> ()
  %1 = llvm.call @usleep(%microseconds) : (i32) -> i32
  %twice = arith.addi %microseconds, %microseconds : i32
  %next = arith.minsi %twice, %most_microseconds : i32
  cf.br ^ask(%next : i32)
^spin:
  call @meshdsl_wait(%request) : (i64) -> ()
  return
^done:
  return
}
