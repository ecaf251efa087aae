"""Answers the questions of `fit`: does the run fit, how large can it be, and what to change if it does not."""
