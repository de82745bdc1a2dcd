"""Find an unknown number of structures."""
