# Shared by the training stages.
grad_clip: 1.0  # largest gradient norm
seed: 0
checkpoint_every: null  # steps between the checkpoints that a rerun resumes from
checkpoint_minutes: 10  # and minutes between them
