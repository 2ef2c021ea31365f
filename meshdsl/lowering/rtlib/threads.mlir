// A thread team with work stealing, linked into programs with parallel loops.
//
// The runtime starts the workers, each in `meshdsl_help`. The thread that runs the program is number 0.

!loop = !llvm.struct<(ptr, ptr, i64)>  // The function `void (closure, first, end)`, its closure, and the trips
!cursor = !llvm.array<8 x i64>         // The next iteration of one thread's range, alone in its cache line
!opaque = !llvm.array<16 x i64>        // Room for any system's mutex or condition

llvm.mlir.global internal @meshdsl_the_threads(1 : i64) : i64
llvm.mlir.global internal @meshdsl_the_team_is_busy(0 : i64) : i64
llvm.mlir.global internal @meshdsl_the_loops_begun(0 : i64) {alignment = 64} : i64
llvm.mlir.global internal @meshdsl_the_busy_workers(0 : i64) {alignment = 64} : i64
llvm.mlir.global internal @meshdsl_the_loop() : !loop
llvm.mlir.global internal @meshdsl_the_cursors() {alignment = 64} : !llvm.array<1024 x !cursor>
llvm.mlir.global internal @meshdsl_the_mutex() : !opaque
llvm.mlir.global internal @meshdsl_the_condition() : !opaque

llvm.func @pthread_mutex_init(!llvm.ptr, !llvm.ptr) -> i32
llvm.func @pthread_mutex_lock(!llvm.ptr) -> i32
llvm.func @pthread_mutex_unlock(!llvm.ptr) -> i32
llvm.func @pthread_cond_init(!llvm.ptr, !llvm.ptr) -> i32
llvm.func @pthread_cond_wait(!llvm.ptr, !llvm.ptr) -> i32
llvm.func @pthread_cond_broadcast(!llvm.ptr) -> i32

llvm.func @meshdsl_form_team(%threads: i64) {
  %threads_slot = llvm.mlir.addressof @meshdsl_the_threads : !llvm.ptr
  %mutex = llvm.mlir.addressof @meshdsl_the_mutex : !llvm.ptr
  %condition = llvm.mlir.addressof @meshdsl_the_condition : !llvm.ptr
  %null = llvm.mlir.zero : !llvm.ptr
  llvm.store %threads, %threads_slot : i64, !llvm.ptr
  %0 = llvm.call @pthread_mutex_init(%mutex, %null) : (!llvm.ptr, !llvm.ptr) -> i32
  %1 = llvm.call @pthread_cond_init(%condition, %null) : (!llvm.ptr, !llvm.ptr) -> i32
  llvm.return
}

// A loop without a function tells the workers to exit.
llvm.func @meshdsl_dismiss_team() {
  %none = llvm.mlir.zero : !loop
  func.call @meshdsl_publish_loop(%none) : (!loop) -> ()
  llvm.return
}

llvm.func @meshdsl_help(%thread: i64) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %null = llvm.mlir.zero : !llvm.ptr
  %loop_slot = llvm.mlir.addressof @meshdsl_the_loop : !llvm.ptr
  %busy_workers = llvm.mlir.addressof @meshdsl_the_busy_workers : !llvm.ptr
  %total = scf.while (%done = %zero) : (i64) -> i64 {
    func.call @meshdsl_await_loop(%done) : (i64) -> ()
    %function = llvm.load %loop_slot : !llvm.ptr -> !llvm.ptr
    %has_work = llvm.icmp "ne" %function, %null : !llvm.ptr
    scf.condition(%has_work) %done : i64
  } do {
  ^bb0(%done: i64):
    func.call @meshdsl_take_iterations(%thread) : (i64) -> ()
    %before = llvm.atomicrmw sub %busy_workers, %one release : !llvm.ptr, i64
    %more = arith.addi %done, %one : i64
    scf.yield %more : i64
  }
  llvm.return
}

// Runs a loop to its end. A nested or concurrent one runs sequentially on the calling thread.
func.func private @meshdsl_parallel_for(%function: !llvm.ptr, %closure: !llvm.ptr, %trips: i64) attributes {no_inline} {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %busy = llvm.mlir.addressof @meshdsl_the_team_is_busy : !llvm.ptr
  %busy_workers = llvm.mlir.addressof @meshdsl_the_busy_workers : !llvm.ptr
  %threads = call @meshdsl_threads() : () -> i64
  %participants = arith.minsi %threads, %trips : i64
  %is_worth_it = arith.cmpi sgt, %participants, %one : i64
  cf.cond_br %is_worth_it, ^claim, ^alone
^claim:
  %was_busy = llvm.atomicrmw xchg %busy, %one acquire : !llvm.ptr, i64
  %is_free = arith.cmpi eq, %was_busy, %zero : i64
  cf.cond_br %is_free, ^together, ^alone
^alone:
  llvm.call %function(%closure, %zero, %trips) : !llvm.ptr, (!llvm.ptr, i64, i64) -> ()
  return
^together:
  scf.for %thread = %zero to %threads step %one : i64 {
    %cursor, %first, %end = func.call @meshdsl_range(%thread, %trips) : (i64, i64) -> (!llvm.ptr, i64, i64)
    llvm.store %first, %cursor : i64, !llvm.ptr
  }
  %workers = arith.subi %threads, %one : i64
  llvm.store %workers, %busy_workers atomic monotonic {alignment = 8} : i64, !llvm.ptr
  %0 = llvm.mlir.poison : !loop
  %1 = llvm.insertvalue %function, %0[0] : !loop
  %2 = llvm.insertvalue %closure, %1[1] : !loop
  %loop = llvm.insertvalue %trips, %2[2] : !loop
  call @meshdsl_publish_loop(%loop) : (!loop) -> ()
  call @meshdsl_take_iterations(%zero) : (i64) -> ()
  scf.while : () -> () {
    %left = llvm.load %busy_workers atomic acquire {alignment = 8} : !llvm.ptr -> i64
    %must_wait = arith.cmpi ne, %left, %zero : i64
    scf.condition(%must_wait)
  } do {
    %code = llvm.call @sched_yield() : () -> i32
    scf.yield
  }
  llvm.store %zero, %busy atomic release {alignment = 8} : i64, !llvm.ptr
  return
}

func.func private @meshdsl_publish_loop(%loop: !loop) {
  %one = arith.constant 1 : i64
  %loop_slot = llvm.mlir.addressof @meshdsl_the_loop : !llvm.ptr
  %begun = llvm.mlir.addressof @meshdsl_the_loops_begun : !llvm.ptr
  %mutex = llvm.mlir.addressof @meshdsl_the_mutex : !llvm.ptr
  %condition = llvm.mlir.addressof @meshdsl_the_condition : !llvm.ptr
  llvm.store %loop, %loop_slot : !loop, !llvm.ptr
  %0 = llvm.call @pthread_mutex_lock(%mutex) : (!llvm.ptr) -> i32
  %1 = llvm.atomicrmw add %begun, %one release : !llvm.ptr, i64
  %2 = llvm.call @pthread_mutex_unlock(%mutex) : (!llvm.ptr) -> i32
  %3 = llvm.call @pthread_cond_broadcast(%condition) : (!llvm.ptr) -> i32
  return
}

// The next loop mostly follows at once, so a worker spins for about a millisecond before it sleeps.
func.func private @meshdsl_await_loop(%done: i64) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %limit = arith.constant 2000 : i64
  %begun = llvm.mlir.addressof @meshdsl_the_loops_begun : !llvm.ptr
  %mutex = llvm.mlir.addressof @meshdsl_the_mutex : !llvm.ptr
  %condition = llvm.mlir.addressof @meshdsl_the_condition : !llvm.ptr
  %total = scf.while (%polls = %zero) : (i64) -> i64 {
    %now = llvm.load %begun atomic acquire {alignment = 8} : !llvm.ptr -> i64
    %is_idle = arith.cmpi eq, %now, %done : i64
    scf.condition(%is_idle) %polls : i64
  } do {
  ^bb0(%polls: i64):
    %keeps_spinning = arith.cmpi slt, %polls, %limit : i64
    scf.if %keeps_spinning {
      %0 = llvm.call @sched_yield() : () -> i32
    } else {
      %1 = llvm.call @pthread_mutex_lock(%mutex) : (!llvm.ptr) -> i32
      %now = llvm.load %begun atomic acquire {alignment = 8} : !llvm.ptr -> i64
      %is_idle = arith.cmpi eq, %now, %done : i64
      scf.if %is_idle {
        %2 = llvm.call @pthread_cond_wait(%condition, %mutex) : (!llvm.ptr, !llvm.ptr) -> i32
      }
      %3 = llvm.call @pthread_mutex_unlock(%mutex) : (!llvm.ptr) -> i32
    }
    %more = arith.addi %polls, %one : i64
    scf.yield %more : i64
  }
  return
}

// A thread begins with its own range, which its cache holds from the last loop, and then steals from the others.
func.func private @meshdsl_take_iterations(%thread: i64) attributes {no_inline} {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %loop_slot = llvm.mlir.addressof @meshdsl_the_loop : !llvm.ptr
  %loop = llvm.load %loop_slot : !llvm.ptr -> !loop
  %function = llvm.extractvalue %loop[0] : !loop
  %closure = llvm.extractvalue %loop[1] : !loop
  %trips = llvm.extractvalue %loop[2] : !loop
  %threads = call @meshdsl_threads() : () -> i64
  %chunks_per_range = arith.constant 16 : i64
  %chunks = arith.muli %threads, %chunks_per_range : i64
  %chunk = arith.ceildivui %trips, %chunks : i64
  scf.for %distance = %zero to %threads step %one : i64 {
    %ahead = arith.addi %thread, %distance : i64
    %owner = arith.remui %ahead, %threads : i64
    %cursor, %start, %end = func.call @meshdsl_range(%owner, %trips) : (i64, i64) -> (!llvm.ptr, i64, i64)
    %beyond = scf.while : () -> i64 {
      %first = llvm.atomicrmw add %cursor, %chunk monotonic : !llvm.ptr, i64
      %is_inside = arith.cmpi slt, %first, %end : i64
      scf.condition(%is_inside) %first : i64
    } do {
    ^bb0(%first: i64):
      %next = arith.addi %first, %chunk : i64
      %stop = arith.minsi %next, %end : i64
      llvm.call %function(%closure, %first, %stop) : !llvm.ptr, (!llvm.ptr, i64, i64) -> ()
      scf.yield
    }
  }
  return
}

// A thread's cursor, and the bounds of its range.
func.func private @meshdsl_range(%thread: i64, %trips: i64) -> (!llvm.ptr, i64, i64) {
  %threads = call @meshdsl_threads() : () -> i64
  %cursors = llvm.mlir.addressof @meshdsl_the_cursors : !llvm.ptr
  %cursor = llvm.getelementptr %cursors[%thread] : (!llvm.ptr, i64) -> !llvm.ptr, !cursor
  %low = arith.muli %thread, %trips : i64
  %high = arith.addi %low, %trips : i64
  %first = arith.divui %low, %threads : i64
  %end = arith.divui %high, %threads : i64
  return %cursor, %first, %end : !llvm.ptr, i64, i64
}

func.func private @meshdsl_threads() -> i64 {
  %slot = llvm.mlir.addressof @meshdsl_the_threads : !llvm.ptr
  %threads = llvm.load %slot : !llvm.ptr -> i64
  return %threads : i64
}
