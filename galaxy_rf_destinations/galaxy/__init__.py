"""All that knows the objects and the configuration files of Galaxy."""
