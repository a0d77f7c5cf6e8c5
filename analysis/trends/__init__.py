"""Figures over the nights: what is normal, and what changed."""
