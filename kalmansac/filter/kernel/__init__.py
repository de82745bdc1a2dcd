"""The compiled step. It sees only linear rows, and changes none of its arguments.

Weights and evidence are natural logarithms; gates and costs are twice that, like squared errors.
"""
