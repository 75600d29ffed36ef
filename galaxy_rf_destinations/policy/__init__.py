"""From a prediction to a request, and from a failed attempt to the next."""
