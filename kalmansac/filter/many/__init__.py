"""Many targets: every object is a track, and none is the one target."""
