"""Jobs, attempts and amounts: the words that every other package uses."""
