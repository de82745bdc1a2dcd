"""The filter: a step as a consensus problem, rival hypotheses, and learned noise."""
