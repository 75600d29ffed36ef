"""From a job and the trained models to a decision. Runs inside Galaxy's handlers, so it needs only numpy."""
