# Write an HTML report on a study or a run, with figures as PDF and SVG and tables as CSV.
# The input may be unfinished, and [a,b] compares several.
input: ???  # a study, a fit, a CSV of runs, or a pretrain, sft or rl folder
out: out/report
watch: false  # stay until Ctrl-C, and rewrite the page as the input changes; an open page reloads
arm: null  # the arm (post-training recipe) that the verdict is about; null: main, or else the first
reference_flops: null  # the RL compute at which to compare runs; null: the most that all reached
margin: null  # a difference in accuracy too small to matter; null: the input's own, or else 0.02
predictions: []  # plan folders to score, besides those in the study's predictions/ folder
analyses: []  # analyze folders to show, besides the study's own
wandb: auto  # online, offline, disabled or auto (WANDB_MODE if set, else online only if logged in)
wandb_group: null  # the wandb group for the summary run; null: the first input's name

# Beside report.html are figures/NAME.pdf and .svg, and tables/NAME.csv, unrounded and with accuracies as fractions.
# tables/checkpoints.csv is in the form that `fit` reads. A name that a spreadsheet would run gets a leading '.
# watch=true looks for changes every 2 seconds, or 30 under Slurm. Give it an out= of its own.
