"""Signed requests to AWS."""
