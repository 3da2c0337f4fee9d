"""tbmux and its peers, side by side. Run `scripts/benchmark`."""
