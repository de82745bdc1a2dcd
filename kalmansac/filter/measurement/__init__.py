"""A sensor bound to a filter, and its readings checked."""
