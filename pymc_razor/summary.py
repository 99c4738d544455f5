"""How a result shows itself: numbers with their errors, as text and as HTML."""

import html
import math


def with_error(value: float, error: float) -> str:
    """Format a number and its error, to the two leading digits of the error."""
    return f"{value:z.{digits(error)}f} +/- {error:.{digits(error)}f}"


def digits(error: float) -> int:
    """The decimal places that show two digits of an error."""
    return min(max(1 - math.floor(math.log10(error)), 0), 6) if 0 < error < math.inf else 3


class Summary:
    """A result that shows itself as a few labelled lines in a terminal, and as a table in a notebook."""

    def _rows(self) -> list[tuple[str, str]]:
        raise NotImplementedError

    def __repr__(self) -> str:
        rows = self._rows()
        width = max(len(label) for label, _ in rows)
        return "\n".join(f"{label:<{width}}  {text}" for label, text in rows)

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align: left">{1}</{0}>'.format
        rows = (cell("th", html.escape(label)) + cell("td", html.escape(text)) for label, text in self._rows())
        return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"
