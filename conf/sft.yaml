# Fine-tune a pretrained model on worked solutions (SFT).
defaults:
  - _training
  - _runtime
  - _tracking
  - _self_

init: ???  # the folder of the model to start from
traces: ???  # a folder written by traces
out: ???
epochs: 3
tokens: null  # in place of epochs: train on this many tokens, with prompts, to compare formats fairly
batch_examples: 32  # traces in a step
context: 3072  # traces with more tokens than this are dropped, and counted
optimizer: adamw  # adamw or muon
lr: 3e-4  # peak learning rate of a cosine schedule
lr_from: null  # a folder written by rates; its learning rate replaces lr
weight_decay: 0.01
warmup_share: 0.01  # share of the steps spent on warmup
final_lr_share: 0.0333  # the final learning rate, as a share of lr
new_token_spread: null  # 2 starts new tokens, such as </T>, far enough apart for a short SFT; null: alike
fsdp: false  # on several devices, shard the weights and optimizer state (FSDP2) to save memory
