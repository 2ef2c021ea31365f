"""A library for `LD_PRELOAD`, with which a process can bind its IP sockets to loopback alone.

The launchers of Open MPI and MPICH listen on every interface, and have no option against it. A network
namespace would need privileges that containers and some distributions withhold.
"""

import platform
import struct
import sys
from functools import cache
from typing import IO, NamedTuple

from meshdsl.mlir.cache import cached
from meshdsl.mlir.tools import run_binary_tool
from meshdsl.support.process_group import memory_file


class _Architecture(NamedTuple):
    elf_machine: int
    glob_dat: int
    """The relocation that stores a symbol's address."""
    sys_bind: int
    code_model: str
    """One in which code can refer to itself without a relocation."""


_ARCHITECTURES = {
    "x86_64": _Architecture(62, 6, 49, "small"),
    "aarch64": _Architecture(183, 1025, 200, "tiny"),
}

# The prefix is the whole global offset table: the loader puts the address of `syscall` there.
_BIND = """
define internal i32 @bind(i32 %socket, ptr %address, i32 %length) nounwind prefix ptr null {
entry:
  %copy = alloca [28 x i8], align 8
  %size = zext i32 %length to i64
  %fits_ipv4 = icmp uge i32 %length, 16
  br i1 %fits_ipv4, label %choose, label %call
choose:
  %family = load i16, ptr %address, align 1
  switch i16 %family, label %call [i16 2, label %ipv4 i16 10, label %ipv6]
ipv4:
  %host = getelementptr i8, ptr %copy, i64 4
  store i32 u0x0100007F, ptr %host
  br label %keep_port
ipv6:
  store [28 x i8] zeroinitializer, ptr %copy
  %last = getelementptr i8, ptr %copy, i64 23
  store i8 1, ptr %last
  br label %keep_port
keep_port:
  %copy_size = phi i64 [16, %ipv4], [28, %ipv6]
  %family_and_port = load i32, ptr %address, align 1
  store i32 %family_and_port, ptr %copy
  br label %call
call:
  %bound = phi ptr [%address, %entry], [%address, %choose], [%copy, %keep_port]
  %bound_size = phi i64 [%size, %entry], [%size, %choose], [%copy_size, %keep_port]
  %syscall = load volatile ptr, ptr getelementptr (i8, ptr @bind, i64 -8)
  %status = call i64 (i64, ...) %syscall(i64 SYS_BIND, i32 %socket, ptr %bound, i64 %bound_size)
  %result = trunc i64 %status to i32
  ret i32 %result
}
"""


@cache
def loopback_library() -> IO[bytes] | None:
    """In a memory file, which no `noexec` mount can bar. Only Linux has one."""
    if sys.platform != "linux":
        return None
    machine = platform.machine()
    return memory_file(cached(["loopback", machine], lambda: shared_object(machine)), "loopback")


def shared_object(machine: str) -> bytes:
    architecture = _ARCHITECTURES[machine]
    options = [f"-mtriple={machine}-linux-gnu", f"-code-model={architecture.code_model}", "-O0"]
    source = _BIND.replace("SYS_BIND", str(architecture.sys_bind)).encode()
    compiled = run_binary_tool("llc", [*options, "-relocation-model=pic", "-filetype=obj"], source)
    text = run_binary_tool("llvm-objcopy", ["-O", "binary", "--only-section=.text", "-", "-"], compiled)
    return _link(text, architecture)


def _link(text: bytes, architecture: _Architecture) -> bytes:
    """The wheels have no linker. This is an ELF file of one segment, with the tables that a loader needs."""
    segments_at = 64  # Straight after the ELF header.
    dynamic_at, hash_at, symbols_at, names_at, relocation_at, text_at = range(256, 1792, 256)
    size, names = text_at + len(text), b"\0bind\0syscall\0"
    global_function = 0x12
    segments = [
        (1, 7, 0, 0, 0, size, size, 2**16),  # PT_LOAD
        (2, 6, dynamic_at, dynamic_at, dynamic_at, 256, 256, 8),  # PT_DYNAMIC
        (0x6474E551, 6, 0, 0, 0, 0, 0, 16),  # PT_GNU_STACK: the stack need not be executable.
    ]
    dynamic = [
        (4, hash_at),  # DT_HASH
        (5, names_at),  # DT_STRTAB
        (6, symbols_at),  # DT_SYMTAB
        (7, relocation_at),  # DT_RELA
        (8, 24),  # DT_RELASZ
        (9, 24),  # DT_RELAENT
        (10, len(names)),  # DT_STRSZ
        (11, 24),  # DT_SYMENT
    ]
    symbols = [
        (0, 0, 0, 0, 0, 0),
        (names.index(b"bind"), global_function, 0, 1, text_at + 8, len(text) - 8),
        (names.index(b"syscall"), global_function, 0, 0, 0, 0),
    ]
    header = (3, architecture.elf_machine, 1, 0, segments_at, 0, 0, 64, 56, len(segments), 0, 0, 0)  # ET_DYN
    parts = {
        0: struct.pack("<16s2HI3QI6H", b"\x7fELF\2\1\1", *header),
        segments_at: b"".join(struct.pack("<2I6Q", *each) for each in segments),
        dynamic_at: b"".join(struct.pack("<2Q", *each) for each in dynamic),
        hash_at: struct.pack("<6I", 1, len(symbols), 1, 0, 0, 0),  # One bucket, which holds `bind`.
        symbols_at: b"".join(struct.pack("<I2BH2Q", *each) for each in symbols),
        names_at: names,
        relocation_at: struct.pack("<Q2Iq", text_at, architecture.glob_dat, 2, 0),
        text_at: text,
    }
    image = bytearray(size)
    for start, part in parts.items():
        image[start : start + len(part)] = part
    return bytes(image)
