# Fine-tune a pretrained model on traces.
defaults:
  - _training
  - _runtime
  - _tracking
  - _self_

init: ???  # a folder that holds a model
traces: ???  # a traces folder
out: ???
epochs: 3
tokens: null  # in place of epochs: train on this many tokens, prompts included, to compare formats
batch_examples: 32  # traces a step
context: 3072  # longer traces are dropped, and counted
optimizer: adamw  # adamw or muon
lr: 3e-4  # peak rate
lr_from: null  # a rates folder, whose pick replaces lr
weight_decay: 0.01
warmup_share: 0.01  # of the steps
final_lr_share: 0.0333  # of the peak, where the cosine ends
fsdp: false  # on several devices, shard the weights and optimizer too (FSDP2), to fit small cards
