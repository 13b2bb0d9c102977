"""What the operator, the trainer and a user agree on: the resource, its status and the stages."""
