"""From a suite and a site to tasks. Nothing here asks Slurm or reads a run."""
