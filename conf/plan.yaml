# Use a fitted scaling law to split a FLOP budget, or to predict a run before you make it.
input: ???  # a folder written by fit
out: out/plan
flops: null  # the total for pretraining, SFT and RL. Give this, or both model and tokens
model: null  # a size (as in 1m) or a parameter count; null: the best for the budget
tokens: null  # pretraining tokens; null: the best for the budget

# result.json has params, tokens, rl_share and accuracy, with their `intervals`, and any `warnings`. The interval
# of accuracy is for one new run. SFT costs as much for each parameter as in the fitted runs. More RL is never
# predicted to lower accuracy. A plan is never rewritten, and `report` scores it against later runs within 2% of its
# size and tokens.
