"""Whole procedures, such as a run, a hunt or an import. The commands only call these."""
