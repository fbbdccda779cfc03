# Split a FLOP budget between pretraining and RL, or predict a run before it is made.
input: ???  # a fit's folder
out: out/plan
flops: null  # the whole budget: pretraining, SFT and RL. Give this, or both model and tokens
model: null  # a size (as in 1m) or a parameter count; null: the one that the fit favours
tokens: null  # pretraining tokens; null: the number that the fit favours
