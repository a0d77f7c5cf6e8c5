"""Importing the images that a run needs into a shared cache."""
