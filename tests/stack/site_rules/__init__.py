"""A dynamic rule of the site's own."""
