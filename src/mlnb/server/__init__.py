"""The HTTP server behind `mlnb serve`. Its routes are public; its Python names are not."""
