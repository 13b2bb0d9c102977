"""What the operator, the trainer and the command line share: the spec, the store and a run's files."""

__version__ = "0.3.0"
