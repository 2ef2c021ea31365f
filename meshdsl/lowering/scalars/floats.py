"""The freedoms with floating-point arithmetic that the lowering script grants, as marks on the program."""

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

USUAL = (CONTRACT, REASSOCIATE, APPROXIMATE)
FAST = (CONTRACT_ANYWHERE, MOVE_FACTORS)
FREEDOMS = (*USUAL, WIDEN, *FAST)


def allowed(op: ir.Operation, *freedoms: str) -> bool:
    """Whether the program that `op` is, or is part of, has all these freedoms."""
    marks = module_of(op).attributes
    return all(freedom in marks for freedom in freedoms)


def may_widen(op: ir.Operation) -> bool:
    """A sum that has given up its order has no roundings to keep."""
    return allowed(op, WIDEN) or allowed(op, REASSOCIATE)


def flagged(value: ir.Value, *flags: str) -> ir.Value:
    """Give the op that makes this value these `fastmath` flags too."""
    _set_flags(value.owner, _flags(value.owner).union(flags))
    return value


def withdraw_flags(module: ir.Operation) -> None:
    """Unless the script grants every freedom, no op may keep `fastmath` flags that claim a withheld one."""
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
