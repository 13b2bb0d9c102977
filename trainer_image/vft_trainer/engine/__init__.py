"""Trains the denoiser: DeepSpeed, the gang, recomputation and the fast paths."""
