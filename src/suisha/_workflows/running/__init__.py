"""One run of a workflow's function, on the handler's side."""
