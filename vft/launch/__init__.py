"""Running a job's stages on this machine, and talking to a cluster."""
