# Fit post-RL accuracy to pretraining loss, test it on held-out runs, and give a verdict.
input: ???  # a study's folder, finished or not, or a CSV; [a,b] sets several side by side
out: out/fit
arm: null  # the post-training arm that the verdict is about; null: main, or else the first
reference_flops: null  # the RL compute at which runs are compared; null: within every run's range
