"""`python -m ctrlgen`."""

from ctrlgen.cli import main

main(prog_name="ctrlgen")
