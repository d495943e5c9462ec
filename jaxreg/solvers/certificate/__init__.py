"""The certificate: a bound on J − J* that holds despite rounding. docs/objective.md derives it.

`bound` is the rule. `curvature` gives it smaller errors where the penalty cannot absorb them, and
`assessment` applies both to a trial.
"""
