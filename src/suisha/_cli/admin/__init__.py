"""The commands with which an operator looks at and mends what is running."""
