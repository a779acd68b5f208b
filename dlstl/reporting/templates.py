"""The pages' templates, which escape all text."""

from jinja2 import Environment, PackageLoader

TEMPLATES = Environment(
    loader=PackageLoader("dlstl.reporting", "pages"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
TEMPLATES.filters["thousands"] = "{:,}".format
