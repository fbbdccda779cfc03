# Train a model on puzzles with GRPO, scoring validation puzzles along the way.
defaults:
  - _training
  - _runtime
  - _tracking
  - _self_

init: ???  # a folder that holds a model, usually sft's; also the reference for the KL
puzzles: ???  # a puzzles or problems folder
out: ???
steps: 100  # may be raised later: the run goes on
prompts: 32  # puzzles a step
hold_out: []  # combinations of skills whose puzzles are left out, as in [pin+sacrifice]
group_size: 8  # rollouts for each puzzle
temperature: 1.0
max_new_tokens: 2560  # longest response, replies included
reward: solved  # solved, progress or module:function
shuffle_rewards: false  # a control: deal each step's rewards to its rollouts at random
advantage: standardised  # standardised (by the group's spread), centred or module:function
policy_loss: clipped  # clipped, reinforce or module:function
loss_average: token  # token (over the batch's tokens) or sequence (within each rollout first)
clip: 0.2  # how far a token's probability ratio may move from 1
kl_coef: 0.0  # weight of the KL to init; above 0, no group can be skipped
updates: 1  # optimizer steps on each batch
optimizer: adamw  # adamw or muon
lr: 2e-4  # constant; the study's 1e-5 is for its larger models and batches
warmup_steps: 0  # over which the rate rises to lr
lr_from: null  # a rates folder, whose pick replaces lr
weight_decay: 0.01
eval_every: 50  # steps between validation scores; each keeps its checkpoint
eval_puzzles: 512  # most validation puzzles from each source; null: all
eval_samples: 4
inspect_every: 10  # steps between samples of rollouts, and KL measurements if kl_coef is 0
