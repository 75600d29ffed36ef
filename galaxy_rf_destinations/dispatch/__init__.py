"""Galaxy's objects in, a destination out. Nothing here imports Galaxy until it is running inside it."""
