"""The site's finished jobs: reading them from Galaxy or from files, and keeping them."""
