"""PID 1 of every pod: runs the stage, watches it, and reports how far it is and how it ended."""
