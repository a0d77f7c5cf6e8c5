"""What the judges found in a job, as observations of parts. They are made once, and stored."""
