"""What the compiler knows about each Op: its translation into instructions, and their kernels and derivatives.

Importing a module here registers its rules.
"""

from pymc_razor.compiler.rules import (  # noqa: F401
    elementwise,
    indexing,
    linalg,
    loops,
    nested,
    opaque,
    reductions,
    shapes,
    tabulated,
)
