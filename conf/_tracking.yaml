# A copy of the metrics, for dashboards.
wandb: auto  # auto (WANDB_MODE, else offline unless logged in), online, offline or disabled
wandb_group: null  # wandb's group for this run
