"""Settings for `sphinx-build -W docs build/manual`."""

import pymc_razor

project = "pymc_razor"
release = pymc_razor.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
default_role = "literal"
# The docstrings give the types, in a form that is easier to read than the annotations.
autodoc_typehints = "none"
napoleon_use_ivar = True
html_theme = "furo"
html_show_copyright = False
# The tutorials are notebooks. Each must run, within two minutes for any cell.
nb_execution_mode, nb_execution_raise_on_error, nb_execution_timeout = "force", True, 120
nb_output_stderr = "remove"
