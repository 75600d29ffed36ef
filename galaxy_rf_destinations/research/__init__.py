"""The experiments of the runtime paper."""
