# Write report.html, with its figures as PDF and SVG and its tables as CSV.
input: ???  # a study's folder, finished or not, a fit's folder or a CSV; [a,b] sets several side by side
out: out/report
arm: null  # the post-training arm that the verdict is about; null: main, or else the first
reference_flops: null  # the RL compute at which runs are compared; null: within every run's range
predictions: []  # plan folders to score, besides those in a study's own predictions/ folder
analyses: []  # analyze folders to show, besides a study's own
wandb: auto  # auto (WANDB_MODE, else offline unless logged in), online, offline or disabled
wandb_group: null  # wandb's group for the summary run; null: the first input's name
