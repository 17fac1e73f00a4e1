"""The chain of chain3.py (keep that file beside this one) with seven masses: 45 states."""

from chain3 import hanging_chain

import ctrlgen as cg

controller, scenario = hanging_chain(masses=7)

budget = cg.Budget(target="cortex-m7", flash=580_000, ram=460_000, stack=7_100, instructions=25_000_000)
