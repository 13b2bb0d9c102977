"""Sweeps: observe, decide, render and apply, as for runs. The policy itself is in `vft.protocol`."""
