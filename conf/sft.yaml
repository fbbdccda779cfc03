# Fine-tune a pretrained model on worked solutions (SFT).
# Where lr, batch_examples, warmup_share or weight_decay is null, it follows from the model's shape and
# the traces. result.json has the values under `recipe`; docs/training.md has the rule.
defaults:
  - _training
  - _runtime
  - _tracking
  - _self_

init: ???  # the folder of the model to start from
traces: ???  # a folder written by traces
out: ???
epochs: null  # passes over the traces; null: enough for the 1,500 steps that teach the format, and at most 10
tokens: null  # train on this many tokens, with prompts, to compare formats fairly; epochs then has no effect
batch_examples: null  # traces in a step
context: 3072  # traces with more tokens than this are dropped, and counted
optimizer: muon  # muon or adamw
lr: null  # peak learning rate of a cosine schedule
lr_from: null  # a folder written by rates; its learning rate replaces lr
weight_decay: null
warmup_share: null  # share of the steps spent on warmup
final_lr_share: 0.0333  # the final learning rate, as a share of lr
new_token_spread: 2  # new tokens, such as </T>, start this many times as far apart as the old ones lie
fsdp: false  # on several devices, shard the weights and optimizer state (FSDP2) to save memory

# result.json:
#   malformed_rate       the share of responses to validation puzzles that are malformed or never end
#   flops, padded_flops  without padding, and with it as the paper counts
#   trouble              format_not_learnt: malformed_rate is over 10%.
#                        dropped_traces: over 1% of the traces were longer than context.
#                        diverged: the loss ends 0.5 nats above its lowest
