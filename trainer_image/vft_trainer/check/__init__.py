"""`vft check`: what a job would do, found out on a CPU."""
