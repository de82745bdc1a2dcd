"""The compiled loop over a log: for each turn, predict, linearise and update.

A turn is one sensor's part of a step. Python writes turns on a `tape`, and reads their `outcomes`.
"""
