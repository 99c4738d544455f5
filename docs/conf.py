"""Settings for `sphinx-build -W docs build/manual`."""

import pymc_razor

project = "pymc_razor"
release = pymc_razor.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
default_role = "literal"
# The docstrings give the types, in a form that is easier to read than the annotations.
autodoc_typehints = "none"
napoleon_use_ivar = True
html_theme = "furo"
html_show_copyright = False
