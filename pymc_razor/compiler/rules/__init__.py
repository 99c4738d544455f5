"""What the compiler knows about each Op: its translation into instructions, and their kernels and derivatives.

Importing a module here registers its rules.
"""

from pymc_razor.compiler.rules import elementwise, indexing, linalg, nested, opaque, reductions, shapes  # noqa: F401
