"""The root cause of a failure, and its node, from a job's output."""
