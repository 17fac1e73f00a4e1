"""Checking the generated C against independent answers, bad values and budgets."""
