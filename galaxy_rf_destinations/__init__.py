"""Size Galaxy's Slurm jobs from the site's own history."""
