"""Running a compiled controller in closed loop, and reporting on it."""
