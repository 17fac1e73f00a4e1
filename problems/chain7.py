"""The chain of chain3.py (keep that file beside this one) with seven masses: 45 states."""

from chain3 import hanging_chain

controller, scenario = hanging_chain(masses=7)
