"""Kalman filters, in front of a controller or alone."""
