"""What is trained on: examples, their buckets, the held-out split and their order."""
