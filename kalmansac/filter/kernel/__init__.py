"""The compiled step. It sees the linear rows of one sensor, and changes none of its arguments.

A weight changes only by a log transition probability plus a log marginal likelihood. `proposals`
and the `Budget` decide which hypotheses are tried, and never what one weighs.
"""
