"""Everything that runs in a stage's pod: the supervisor, and the stages that it starts."""
