"""Tables and paragraphs in Markdown and in LaTeX, in which a user's text stays text."""

import itertools
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

# In characters. A LaTeX table wraps a first column that is wider.
WIDEST_NAMES = 24
# A table cannot break across pages without a package, so it is cut into parts of about this many lines.
MOST_LINES = 24
_SYMBOLS = {"≥": "geq", "≤": "leq", "≠": "neq", "≈": "approx", "∞": "infty", "ϵ": "epsilon", "ϕ": "phi"}
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*-`'"},
    **{sign: f"\\ensuremath{{{sign}}}" for sign in "<>|"},
    "\\": r"\textbackslash{}",
    "~": r"\ensuremath{\sim}",
    "^": r"\textasciicircum{}",
    '"': r"\texttt{\char34}",
    "∕": "/",  # noqa: RUF001
    **{sign: f"\\ensuremath{{\\{name}}}" for sign, name in _SYMBOLS.items()},
    **{chr(ord("₀") + digit): f"\\textsubscript{{{digit}}}" for digit in range(10)},
}
# The Greek letters that have a command. The other capitals look like Latin ones.
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"


def _markdown_text(text: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|$~&#])", r"\\\1", " ".join(str(text).split()))


def _latex_sign(sign: str) -> str:
    if sign not in _GREEK:
        return _LATEX.get(sign, sign)
    name = unicodedata.name(sign).split()[-1].replace("LAMDA", "LAMBDA")
    return f"\\ensuremath{{\\{name.capitalize() if sign.isupper() else name.lower()}}}"


def _latex_text(text: object) -> str:
    words = []
    for word in str(text).split():
        breaks = "_:" if len(word) > WIDEST_NAMES else ""
        words.append("".join(_latex_sign(sign) + r"\allowbreak{}" * (sign in breaks) for sign in word))
    return " ".join(words)


def _markdown_table(rows: Sequence[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(rows[0]) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], rule, *rows[1:]])


def _latex_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [len(row[0].replace(r"\allowbreak{}", "")) for row in rows]
    is_wide = max(widths) > WIDEST_NAMES
    start = r"\raggedright " * is_wide
    head, *body = (start + " & ".join(row) + (r" \tabularnewline" if is_wide else r" \\") for row in rows)
    columns = (r"p{0.33\linewidth}" if is_wide else "l") + "r" * (len(rows[0]) - 1)
    ends, lines = itertools.accumulate(1 + width // WIDEST_NAMES for width in widths[1:]), []
    for _, part in itertools.groupby(zip(ends, body, strict=True), lambda pair: (pair[0] - 1) // MOST_LINES):
        lines += [r"\begin{center}\footnotesize", rf"\begin{{tabular}}{{{columns}}}", r"\hline", head, r"\hline"]
        lines += [*(row for _, row in part), r"\hline", r"\end{tabular}", r"\end{center}"]
    return "\n".join(lines)


@dataclass(frozen=True)
class Markup:
    """How one language writes text, a table of finished cells, and a few symbols."""

    text: Callable[[object], str]
    table: Callable[[Sequence[Sequence[str]]], str]
    math: Callable[[str], str]
    """It writes a number with its signs, of which `e` stands for a power of ten and `+/-` for plus or minus."""
    log10: str


def _latex_math(text: str) -> str:
    powers = re.sub(r"e(-?\d+)", r" \\times 10^{\1}", text)
    return "$" + powers.replace("+/-", r"\pm").replace("%", r"\%").replace("inf", r"\infty") + "$"


MARKUPS = {
    "markdown": Markup(
        _markdown_text, _markdown_table, lambda text: text.replace("+/-", "±").replace("<", r"\<"), "log10"
    ),
    "latex": Markup(_latex_text, _latex_table, _latex_math, r"$\log_{10}$"),
}
