"""What users declare, and the wiring behind it."""
