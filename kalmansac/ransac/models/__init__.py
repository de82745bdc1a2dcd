"""What can be fitted: each model turns data into a problem for the search."""
