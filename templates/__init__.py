"""C templates, rendered by `ctrlgen.render`."""
