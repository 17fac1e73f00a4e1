"""What the user writes: models, parameters, constraints and scenarios."""
