"""Goes on the PYTHONPATH of `tbmux run`, so it holds nothing but `sitecustomize`."""
