"""The compiled step for many targets: a track-oriented multi-Bernoulli filter.

It sees one scan of one sensor, and changes none of its arguments.
"""
