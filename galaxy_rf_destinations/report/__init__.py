"""The evidence for one site, as a page that can be mailed."""
