"""Sphinx settings. The build fetches nothing, and the pages work offline."""

from sphinx_gallery.sorting import ExplicitOrder

project = "skmarkov"

extensions = [
    "matplotlib.sphinxext.plot_directive",
    "numpydoc",
    "sphinx-mathjax-offline",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.mathjax",
    "sphinx_gallery.gen_gallery",
]
default_role = "literal"
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]

autodoc_member_order = "bysource"
autodoc_typehints = "none"
autosummary_ignore_module_all = False  # a module's page lists its __all__
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

plot_formats = ["png"]
plot_html_show_formats = False
plot_html_show_source_link = False
plot_include_source = True

first_examples = ["earthquake_regimes", "nile_break", "genome_segments", "forecast_fan", "alpha", "chaotic_map"]
sphinx_gallery_conf = {
    "download_all_examples": False,
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "ignore_pattern": "demo",
    "min_reported_time": float("inf"),
    "show_signature": False,
    "thumbnail_size": (600, 240),
    "within_subsection_order": ExplicitOrder([*(f"plot_{name}.py" for name in first_examples), "*"]),
    "write_computation_times": False,
}

html_css_files = ["skmarkov.css"]
html_show_copyright = False
html_static_path = ["_static"]
html_theme = "furo"
html_title = "skmarkov"


def skip_borrowed(app, what, name, member, skip, options):
    """Leave out the methods that come from scikit-learn, whose docstrings link into its own manual."""
    return skip or str(getattr(member, "__module__", "")).startswith("sklearn")


def setup(app):
    app.connect("autodoc-skip-member", skip_borrowed)
