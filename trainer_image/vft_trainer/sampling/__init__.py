"""Rendering prompts with the stock pipeline, for `vft sample` and for a run's validation samples."""
