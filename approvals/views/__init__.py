"""Views of the HTML pages. Each validates its input, calls one action and renders a template."""
