"""From a `Program` to C files. Nothing here imports a method."""
