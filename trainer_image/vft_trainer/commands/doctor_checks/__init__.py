"""`vft doctor`: whether this machine can train. docs/doctor.md lists the checks."""
