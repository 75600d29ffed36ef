"""The site's workload as a whole: how much of it is coming, and what kinds of job it holds."""
