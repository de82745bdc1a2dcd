"""The cycle of a step: predict, linearise, update."""
