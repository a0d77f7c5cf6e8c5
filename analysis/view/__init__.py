"""All that is said about parts. `status.py` gathers it into the Status that every output draws."""
