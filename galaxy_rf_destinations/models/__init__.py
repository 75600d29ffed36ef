"""Trained models: features, forests as arrays, their store, and what they predict."""
