"""Running a study on Slurm. `launcher.py` submits its jobs, and `driver.py` sees them through."""
