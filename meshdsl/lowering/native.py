"""Native code, and the functions through which the runtime calls it."""

import json
from dataclasses import asdict, dataclass
from typing import NamedTuple, Self

from meshdsl.errors import Location

BIND = "meshdsl_bind"
"""`void (int64 communicator, int64 *handles, int64 rank, void (*fail)(int64 failure, int64 detail))`.

The MPI handles arrive at run time, so the same code serves any MPI library. `fail` must not return.
"""

HANDLES = (
    *("BYTE", "IN_PLACE", "FLOAT", "DOUBLE", "INT8_T", "INT16_T", "INT32_T", "INT64_T"),
    *("MAX", "MIN", "SUM", "PROD", "BAND", "BOR", "BXOR"),
)
"""What `handles` starts with. A zero follows for each group and each kept block.

On first use it becomes the group's communicator, or the block's address, which `free` takes.
"""

MAIN = "meshdsl_main"
"""`void (int64 *descriptors)`: MLIR's memref descriptor of each buffer, one after another."""

RECORD_IN = "meshdsl_record_in"
"""`void (Record *records, Stamp *stamps, int64 runs)`, before each call of profiled code: where to add up
what each exchange does, and where to note the times of its first `runs` runs.
"""

OUTPUT_TO = "meshdsl_output_to"
"""In code that prints or saves: `void (void (*handler)(int64 output, void **buffers))`, before any call."""

FORM_TEAM, HELP, DISMISS_TEAM = "meshdsl_form_team", "meshdsl_help", "meshdsl_dismiss_team"
"""In threaded code: `void (int64 threads)`, `void (int64 thread)` on each but thread 0, and `void ()`."""

KEEP_SPARES_IN, FREE_SPARES = "meshdsl_keep_spares_in", "meshdsl_free_spares"
"""`void (void **table, int64 slots)` lets the code keep large freed buffers there. `void ()` frees them."""

EXPORTED = (BIND, MAIN, RECORD_IN, OUTPUT_TO, FORM_TEAM, HELP, DISMISS_TEAM, KEEP_SPARES_IN, FREE_SPARES)

RECORD = [("runs", "i8"), ("nbytes", "i8"), ("waiting", "f8"), ("seconds", "f8")]
"""The NumPy dtype of a `Record`: one exchange's totals."""

STAMP = [("order", "i8"), ("arrival", "f8"), ("start", "f8"), ("end", "f8")]
"""The NumPy dtype of a `Stamp`: one run of an exchange, with times from `MPI_Wtime`."""

VECTOR_MATH = "libmvec.so.1"
"""glibc's vector versions of `exp` and the like, which the code calls if the machine has them."""

OUT_OF_MEMORY = -1
"""The failure whose detail is the number of bytes asked for. All others are positions in `messages`."""


Donation = tuple[int, int | None]
"""The position of an input that may be overwritten, and of the result that takes over its buffer, if any."""


@dataclass(frozen=True)
class Variant:
    """The options of one compilation."""

    donations: tuple[Donation, ...] = ()
    profiled: bool = False


PLAIN = Variant()
PROFILED = Variant(profiled=True)


class NativeImport(NamedTuple):
    """A function of a user's library, which the code calls by a name of its own."""

    name: str
    library: str
    symbol: str
    file: str
    line: int

    @property
    def location(self) -> Location:
        """Of a call."""
        return Location(self.file, self.line)


@dataclass(frozen=True)
class NativeCode:
    object_file: bytes
    messages: tuple[str, ...]
    """The message of each of the program's assertions."""
    groups: int = 0
    """The number of communicators that it may create with `MPI_Comm_split`."""
    records: int = 0
    """The number of exchanges that it profiles."""
    threaded: bool = False
    imports: tuple[NativeImport, ...] = ()
    blocks: int = 0
    """The number of blocks of memory that it may keep between calls."""

    @property
    def libraries(self) -> list[str]:
        return list(dict.fromkeys(each.library for each in self.imports))

    def to_bytes(self) -> bytes:
        """A line of JSON, and then the object file."""
        facts = asdict(self)
        del facts["object_file"]
        return json.dumps(facts).encode() + b"\n" + self.object_file

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        line, _, object_file = data.partition(b"\n")
        facts = json.loads(line)
        imports = tuple(NativeImport(*each) for each in facts.pop("imports"))
        return cls(object_file, tuple(facts.pop("messages")), imports=imports, **facts)

    def describe(self, failure: int, detail: int) -> str:
        if failure == OUT_OF_MEMORY:
            return f"out of memory: could not allocate {detail:,} bytes"
        return self.messages[failure]
