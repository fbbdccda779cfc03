# Logging a copy of the metrics to Weights & Biases.
wandb: auto  # online, offline, disabled or auto (WANDB_MODE if set, else online only if logged in)
wandb_group: null  # the wandb group that this run goes in
# The project is WANDB_PROJECT, or else chesslm. If the server does not answer in 90 seconds (WANDB_INIT_TIMEOUT), the
# run is logged offline. A stage waits 10 minutes for its upload (WANDB_FINISH_TIMEOUT), or 20 seconds after a signal.
