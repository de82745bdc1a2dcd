"""What a filter reports: estimates, tracks, and tracks smoothed."""
