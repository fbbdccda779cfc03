# Cancel a study's Slurm jobs. Running ones save first, and a new launch goes on from there.
input: ???  # a study's folder
