"""The intermediate form where methods and the renderer meet."""
