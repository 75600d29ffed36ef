"""From the history to published models. Runs offline, and is the only part that fits anything."""
