"""The training tasks: which conditions the denoiser is given, and which part of its error counts."""
