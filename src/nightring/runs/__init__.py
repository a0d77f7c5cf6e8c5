"""Stored runs: one run's files, the folder that holds them all, and their history."""
