"""The sections of `train` that choose another method than plain fine-tuning, one in each file."""
