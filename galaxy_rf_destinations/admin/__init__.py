"""Setting a site up, and checking that it stays set up."""
