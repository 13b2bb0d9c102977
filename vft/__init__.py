"""What the operator, the trainer and the command line share: the spec, the store and a run's files."""
