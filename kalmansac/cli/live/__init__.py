"""The parts of `kalmansac stream`: messages in, followers, lines out, and checkpoints."""
