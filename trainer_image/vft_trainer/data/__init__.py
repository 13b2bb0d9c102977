"""From clips and captions to cached tensors."""
