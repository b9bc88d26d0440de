"""Build with `sphinx-build -W docs docs/_build`."""

from importlib import metadata

project = "thalweg"
release = metadata.version(project)

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
html_theme = "furo"
html_show_copyright = False

default_role = "literal"  # docstrings mark code with single backticks
myst_heading_anchors = 3
autodoc_typehints = "none"  # the docstrings give shapes, which say more than `Any`
autodoc_member_order = "bysource"
napoleon_use_ivar = True
napoleon_use_rtype = False
strip_signature_backslash = True  # keeps the last character of `coef_`
