"""Syntax highlighting of MLIR for Jupyter."""

import html
from functools import cache
from typing import Any

_MOST_CHARACTERS = 200_000
_BOX = (
    "max-height: 36em; overflow: auto; padding: 0.7em; margin: 0; line-height: 1.35; font-size: 12px; "
    "white-space: pre; text-align: left; background: #f8f8f8; color: #22272e"
)


class Mlir(str):
    """Text that Jupyter displays highlighted."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        """With its styles inline. It has no colours without Pygments."""
        shown = self[:_MOST_CHARACTERS]
        try:
            from pygments import highlight
            from pygments.formatters import HtmlFormatter
        except ImportError:
            body = html.escape(shown)
        else:
            body = highlight(shown, _lexer(), HtmlFormatter(nowrap=True, noclasses=True))
        return _preformatted(body + _rest(self))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self[:_MOST_CHARACTERS] + _rest(self))

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        """Ranks get a plain string, and need not import this module."""
        return str, (str(self),)


def plain(text: str) -> str:
    return _preformatted(html.escape(text))


def folded(summary: str, body: str) -> str:
    return f'<details><summary style="cursor: pointer">{html.escape(summary)}</summary>{body}</details>'


def _preformatted(body: str) -> str:
    # The classes keep MathJax away from names with dollar signs.
    return f'<pre class="tex2jax_ignore mathjax_ignore" style="{_BOX}">{body}</pre>'


def _rest(text: str) -> str:
    hidden = len(text) - _MOST_CHARACTERS
    return f"\n… and {hidden:,} more characters, which print() shows" if hidden > 0 else ""


@cache
def _lexer() -> Any:
    """Pygments has none for MLIR."""
    from pygments.lexer import RegexLexer
    from pygments.token import Comment, Keyword, Name, Number, String, Text

    rules = [
        (r"//.*", Comment),
        (r'"(?:[^"\\\n]|\\.)*"', String),
        (r"%[\w$.\-]+", Name.Variable),
        (r'@(?:[\w$.\-]+|"(?:[^"\\\n]|\\.)*")', Name.Function),
        (r"[#^][\w$.\-]+", Name.Label),
        (r"![\w$.]+|(?:tensor|memref|vector|complex)(?=<)", Keyword.Type),
        (r"(?:(?:\d+|\?)x)*(?:[su]?i\d+|b?f\d+\w*|index)\b", Keyword.Type),
        (r"[a-z_]\w*(?:\.\w+)+|(?:module|return|ins|outs|iter_args|to|step|else|do)\b", Keyword),
        (r"-?(?:0x[\da-fA-F]+|\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)", Number),
        (r"\w+|\s+|.", Text),
    ]
    return type("MlirLexer", (RegexLexer,), {"tokens": {"root": rules}})(stripnl=False, ensurenl=False)
