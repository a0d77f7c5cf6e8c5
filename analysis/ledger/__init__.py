"""The one set of books: the open faults, how the others ended, and what is known of each node.

It is a pure function of the stored observations and waivers.
"""
