"""The floating-point freedoms that a lowering script grants, as attributes of the module."""

from mlir import ir

from meshdsl.mlir.traversal import module_of, nested

CONTRACT = "meshdsl.may_contract"
"""A sum of products may use fused multiply-adds."""
REASSOCIATE = "meshdsl.may_reassociate"
"""A reduction may take its terms in any order."""
APPROXIMATE = "meshdsl.may_approximate"
"""`exp` and the like may differ from the C library's scalar functions in their last bits."""
WIDEN = "meshdsl.may_widen"
"""A sum may be carried with more digits than its type has."""
CONTRACT_ANYWHERE = "meshdsl.may_contract_anywhere"
"""Any multiplication and addition may become one fused multiply-add."""
MOVE_FACTORS = "meshdsl.may_move_factors"
"""Factors may be multiplied in another order, although that can overflow."""

DEFAULT = (CONTRACT, REASSOCIATE, APPROXIMATE)
FAST = (CONTRACT_ANYWHERE, MOVE_FACTORS)
FREEDOMS = (*DEFAULT, WIDEN, *FAST)


def allowed(op: ir.Operation, *freedoms: str) -> bool:
    """Whether the program that `op` is, or is part of, has all these freedoms."""
    marks = module_of(op).attributes
    return all(freedom in marks for freedom in freedoms)


def may_widen(op: ir.Operation) -> bool:
    """A sum that may be reassociated may also be widened."""
    return allowed(op, WIDEN) or allowed(op, REASSOCIATE)


def with_fastmath(value: ir.Value, *flags: str) -> ir.Value:
    """Adds `fastmath` flags to the op that defines a value."""
    _set_flags(value.owner, _flags(value.owner).union(flags))
    return value


def strip_fastmath_flags(module: ir.Operation) -> None:
    """Removes the `fastmath` flags that claim a freedom which the script withholds."""
    claims = {
        CONTRACT: ("contract", "fast"),
        REASSOCIATE: ("reassoc", "fast"),
        APPROXIMATE: ("afn", "arcp", "fast"),
    }
    withheld = {flag for freedom, flags in claims.items() if not allowed(module, freedom) for flag in flags}
    for op in nested(module) if withheld else ():
        if "fastmath" in op.attributes:
            _set_flags(op, _flags(op) - withheld)


def _flags(op: ir.Operation) -> set[str]:
    return set(str(op.attributes["fastmath"]).partition("<")[2].strip(">").split(",")) - {"none"}


def _set_flags(op: ir.Operation, flags: set[str]) -> None:
    op.attributes["fastmath"] = ir.Attribute.parse(f"#arith.fastmath<{','.join(sorted(flags)) or 'none'}>")
