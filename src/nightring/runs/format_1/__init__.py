"""Lifting format 1 as it is read. Its files are never rewritten, and no other code knows of it.

Format 1 stored how each part did as rows of parts.json, each failure with a sentence, and the open
faults in fleet.json. Its first release stored neither.
"""

from nightring.runs.format_1.files import load_hunt, load_waivers
from nightring.runs.format_1.runs import lift_run

__all__ = ["lift_run", "load_hunt", "load_waivers"]
