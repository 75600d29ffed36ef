"""How well sizing works, on a history replayed in time order."""
