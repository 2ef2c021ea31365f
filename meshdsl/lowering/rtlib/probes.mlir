// The probes that time and count exchanges, linked into profiled programs.

// Runs, bytes sent, seconds spent waiting for late ranks, and seconds in the exchange itself.
!record = !llvm.struct<(i64, i64, f64, f64)>
// One run: how many runs of any exchange came before it, and the clock on arrival, at the start and at the end.
!stamp = !llvm.struct<(i64, f64, f64, f64)>

llvm.mlir.global internal @meshdsl_the_records(0 : i64) : i64
llvm.mlir.global internal @meshdsl_the_stamps(0 : i64) : i64
llvm.mlir.global internal @meshdsl_the_runs_stamped(0 : i64) : i64
llvm.mlir.global internal @meshdsl_the_runs_so_far(0 : i64) : i64
llvm.mlir.global internal @meshdsl_the_arrival(0.0 : f64) : f64
llvm.mlir.global internal @meshdsl_the_exchange(-1 : i64) : i64
llvm.mlir.global internal @meshdsl_the_start(0.0 : f64) : f64

llvm.func @MPI_Barrier(i64) -> i32
llvm.func @MPI_Wtime() -> f64

llvm.func @meshdsl_record_in(%records: !llvm.ptr, %stamps: !llvm.ptr, %runs_stamped: i64) {
  %records_slot = llvm.mlir.addressof @meshdsl_the_records : !llvm.ptr
  %stamps_slot = llvm.mlir.addressof @meshdsl_the_stamps : !llvm.ptr
  %stamped_slot = llvm.mlir.addressof @meshdsl_the_runs_stamped : !llvm.ptr
  %so_far_slot = llvm.mlir.addressof @meshdsl_the_runs_so_far : !llvm.ptr
  %zero = llvm.mlir.constant(0 : i64) : i64
  llvm.store %records, %records_slot : !llvm.ptr, !llvm.ptr
  llvm.store %stamps, %stamps_slot : !llvm.ptr, !llvm.ptr
  llvm.store %runs_stamped, %stamped_slot : i64, !llvm.ptr
  llvm.store %zero, %so_far_slot : i64, !llvm.ptr
  llvm.return
}

func.func private @meshdsl_record() -> !llvm.ptr {
  %records_slot = llvm.mlir.addressof @meshdsl_the_records : !llvm.ptr
  %exchange_slot = llvm.mlir.addressof @meshdsl_the_exchange : !llvm.ptr
  %records = llvm.load %records_slot : !llvm.ptr -> !llvm.ptr
  %exchange = llvm.load %exchange_slot : !llvm.ptr -> i64
  %record = llvm.getelementptr %records[%exchange] : (!llvm.ptr, i64) -> !llvm.ptr, !record
  return %record : !llvm.ptr
}

func.func private @meshdsl_add_count(%field: !llvm.ptr, %amount: i64) {
  %old = llvm.load %field : !llvm.ptr -> i64
  %new = arith.addi %old, %amount : i64
  llvm.store %new, %field : i64, !llvm.ptr
  return
}

func.func private @meshdsl_add_time(%field: !llvm.ptr, %from: f64, %to: f64) {
  %old = llvm.load %field : !llvm.ptr -> f64
  %elapsed = arith.subf %to, %from : f64
  %new = arith.addf %old, %elapsed : f64
  llvm.store %new, %field : f64, !llvm.ptr
  return
}

// The barrier keeps the wait for a rank that is still computing out of the exchange's own time.
func.func private @meshdsl_begin_exchange(%exchange: i64) {
  %exchange_slot = llvm.mlir.addressof @meshdsl_the_exchange : !llvm.ptr
  %arrival_slot = llvm.mlir.addressof @meshdsl_the_arrival : !llvm.ptr
  %start_slot = llvm.mlir.addressof @meshdsl_the_start : !llvm.ptr
  llvm.store %exchange, %exchange_slot : i64, !llvm.ptr
  %communicator = call @meshdsl_communicator() : () -> i64
  %arrival = llvm.call @MPI_Wtime() : () -> f64
  %code = llvm.call @MPI_Barrier(%communicator) : (i64) -> i32
  %start = llvm.call @MPI_Wtime() : () -> f64
  llvm.store %arrival, %arrival_slot : f64, !llvm.ptr
  llvm.store %start, %start_slot : f64, !llvm.ptr
  return
}

func.func private @meshdsl_end_exchange() {
  %end = llvm.call @MPI_Wtime() : () -> f64
  %arrival_slot = llvm.mlir.addressof @meshdsl_the_arrival : !llvm.ptr
  %start_slot = llvm.mlir.addressof @meshdsl_the_start : !llvm.ptr
  %so_far = llvm.mlir.addressof @meshdsl_the_runs_so_far : !llvm.ptr
  %arrival = llvm.load %arrival_slot : !llvm.ptr -> f64
  %start = llvm.load %start_slot : !llvm.ptr -> f64
  %record = call @meshdsl_record() : () -> !llvm.ptr
  %runs = llvm.getelementptr %record[0, 0] : (!llvm.ptr) -> !llvm.ptr, !record
  %waiting = llvm.getelementptr %record[0, 2] : (!llvm.ptr) -> !llvm.ptr, !record
  %seconds = llvm.getelementptr %record[0, 3] : (!llvm.ptr) -> !llvm.ptr, !record
  %run = llvm.load %runs : !llvm.ptr -> i64
  %order = llvm.load %so_far : !llvm.ptr -> i64
  %one = arith.constant 1 : i64
  call @meshdsl_stamp(%run, %order, %arrival, %start, %end) : (i64, i64, f64, f64, f64) -> ()
  call @meshdsl_add_count(%runs, %one) : (!llvm.ptr, i64) -> ()
  call @meshdsl_add_count(%so_far, %one) : (!llvm.ptr, i64) -> ()
  call @meshdsl_add_time(%waiting, %arrival, %start) : (!llvm.ptr, f64, f64) -> ()
  call @meshdsl_add_time(%seconds, %start, %end) : (!llvm.ptr, f64, f64) -> ()
  %exchange_slot = llvm.mlir.addressof @meshdsl_the_exchange : !llvm.ptr
  %none = arith.constant -1 : i64
  llvm.store %none, %exchange_slot : i64, !llvm.ptr
  return
}

// Each exchange has room for its first runs, so a long loop leaves room for what follows it.
func.func private @meshdsl_stamp(%run: i64, %order: i64, %arrival: f64, %start: f64, %end: f64) {
  %stamps_slot = llvm.mlir.addressof @meshdsl_the_stamps : !llvm.ptr
  %stamped_slot = llvm.mlir.addressof @meshdsl_the_runs_stamped : !llvm.ptr
  %exchange_slot = llvm.mlir.addressof @meshdsl_the_exchange : !llvm.ptr
  %room = llvm.load %stamped_slot : !llvm.ptr -> i64
  %fits = arith.cmpi slt, %run, %room : i64
  scf.if %fits {
    %stamps = llvm.load %stamps_slot : !llvm.ptr -> !llvm.ptr
    %exchange = llvm.load %exchange_slot : !llvm.ptr -> i64
    %row = arith.muli %exchange, %room : i64
    %place = arith.addi %row, %run : i64
    %stamp = llvm.getelementptr %stamps[%place] : (!llvm.ptr, i64) -> !llvm.ptr, !stamp
    %0 = llvm.mlir.poison : !stamp
    %1 = llvm.insertvalue %order, %0[0] : !stamp
    %2 = llvm.insertvalue %arrival, %1[1] : !stamp
    %3 = llvm.insertvalue %start, %2[2] : !stamp
    %4 = llvm.insertvalue %end, %3[3] : !stamp
    llvm.store %4, %stamp : !stamp, !llvm.ptr
  }
  return
}

// What is sent outside the plan's exchanges, by an inspection that only the first call makes, is not counted.
func.func private @meshdsl_count_bytes(%bytes: i32) {
  %exchange_slot = llvm.mlir.addressof @meshdsl_the_exchange : !llvm.ptr
  %exchange = llvm.load %exchange_slot : !llvm.ptr -> i64
  %none = arith.constant -1 : i64
  %is_inside = arith.cmpi ne, %exchange, %none : i64
  scf.if %is_inside {
    %record = func.call @meshdsl_record() : () -> !llvm.ptr
    %sent = llvm.getelementptr %record[0, 1] : (!llvm.ptr) -> !llvm.ptr, !record
    %amount = arith.extui %bytes : i32 to i64
    func.call @meshdsl_add_count(%sent, %amount) : (!llvm.ptr, i64) -> ()
  }
  return
}
