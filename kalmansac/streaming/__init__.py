"""Readings as they come: an ordering core that does no I/O, and two thin drivers over it."""
