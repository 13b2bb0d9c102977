"""Checkpoints: safetensors keyed by parameter name, the same for any number of ranks and ZeRO stage."""
