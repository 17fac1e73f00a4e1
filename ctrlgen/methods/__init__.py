"""Control methods. Each turns a specification into a `Program`, and none imports the renderer."""
