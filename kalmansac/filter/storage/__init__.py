"""Checkpoints, in every format that was released."""
