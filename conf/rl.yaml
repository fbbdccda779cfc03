# Train a model to solve puzzles with GRPO or a variant, scoring validation puzzles along the way.
# Where lr, prompts, warmup_steps or weight_decay is null, it follows from the model's shape.
# result.json has the values under `recipe`; docs/training.md has the rule.
defaults:
  - _training
  - _runtime
  - _tracking
  - _self_

init: ???  # the model to start from, usually an sft folder; also the KL's reference model
puzzles: ???  # a puzzles or problems folder
out: ???
steps: 100  # you can change this later: the run goes on, or ends at a step that it has passed
max_rollouts: null  # end early, with the step that reaches this many rollouts; to compare algorithms
prompts: null  # puzzles in a step
sampler: uniform  # which puzzles a step draws: uniform, adaptive (favours those sometimes solved) or module:function
source: null  # train only on the puzzles of this source, such as lichess; null: all
min_rating: null  # train only on puzzles with a rating within these bounds, which are inclusive
max_rating: null
max_plies: null  # train only on puzzles whose solution has at most this many plies; a mate in two has 3
hold_out: []  # leave out puzzles that need these combinations of skills, as in [pin+sacrifice]
group_size: 8  # rollouts for each puzzle
temperature: 1.0
max_new_tokens: null  # token limit of a response, with the opponent's replies; null: enough for init's traces and these puzzles
reward: solved  # solved (1 or 0), progress (partial credit), the controls legal and random, or module:function
shuffle_rewards: false  # a control: true shuffles a step's rewards among all its rollouts; group, within each group

# The algorithm sets whichever of the next eight keys are null. GRPO's values are in brackets.
algorithm: grpo  # grpo, dr_grpo, dapo, rloo, gspo, cispo or raft
advantage: null  # [standardised], centred, batch_standardised, leave_one_out, pass_at_k, best or module:function
policy_loss: null  # [clipped] (PPO's objective), cispo, reinforce or module:function
ratio: null  # [token], or sequence: one probability ratio for a whole response
clip: null  # [0.2] how far a ratio may fall below 1
clip_high: null  # [the same as clip] how far it may rise above 1
loss_average: null  # over what the loss is averaged: [token], sequence, prompt, constant, sum or accepted
dynamic_sampling: null  # [false] discard groups whose rewards are all equal, and sample more in their place
mini_batches: null  # [1] split a step's groups into this many parts, with an optimizer step on each

sampling_rounds: 8  # with dynamic_sampling, sample at most this many times `prompts` puzzles in a step
pass_k: 4  # the k of advantage=pass_at_k
kl_coef: 0.0  # weight of the KL penalty; above 0, groups with no advantage cannot be skipped
entropy_coef: 0.0  # weight of the entropy bonus; likewise
updates: 1  # passes over each step's rollouts
optimizer: adamw  # adamw or muon
lr: null  # constant learning rate
warmup_steps: null  # steps over which the learning rate rises to lr
full_lr_groups: 6  # guards against collapse: lr shrinks in proportion when fewer groups have an advantage; 0: it does not
lr_from: null  # a folder written by rates; its learning rate replaces lr
weight_decay: null
eval_every: 50  # steps between validation scores; a checkpoint is kept at each
eval_puzzles: 512  # validate on at most this many puzzles from each source; null: all
eval_samples: 4  # rollouts for each validation puzzle
inspect_every: 10  # steps between saving sample rollouts and, if kl_coef is 0, measuring the KL
keep_optimizer: false  # keep the optimizer's state with each checkpoint, for branch=
branch: null  # an rl folder to continue from, with its keys as the defaults
step: null  # the checkpoint of branch= to continue from

# advantage:     centred is the reward minus its group's mean. standardised divides that by the group's standard
#                deviation, and batch_standardised by the step's. leave_one_out subtracts the mean of the others.
#                pass_at_k is the standardised pass@k of the sets that hold the rollout, for rewards of 0 or 1.
#                best is 1 for the group's highest reward, if that is above 0.
# policy_loss:   cispo weights the policy gradient by the clipped ratio, so that no token loses its gradient.
#                Clipping and ratio act only if mini_batches or updates is above 1.
# loss_average:  sequence and prompt take the mean within each rollout or group first, and sum the sum.
#                constant divides that sum by max_new_tokens. accepted counts only rollouts with an advantage.
#
# metrics.jsonl:
#   reward, reward/NAME, solved_rate, illegal_rate, malformed_rate, truncated_rate    over all the step's rollouts
#   entropy              the mean negative log-probability of the sampled tokens
#   kl                   from init, by the k3 estimator; with kl_coef=0, on 16 groups every inspect_every steps
#   no_advantage_share, discarded_share    of groups. With the first near 1, RL has nothing to learn from
#   loss, grad_norm, lr  of the step's last optimizer step
#   clip_fraction        the share of trained tokens whose ratio lay outside the clip range
#   logprob_gap          between the sampler and the trainer; about 1e-6 in fp32
#   flops                as the paper counts: 8N for each token of each prompt and response, 10N with a KL penalty,
#                        and 6N more for each further update
#   executed_flops       what really ran, with shared prompts and skipped groups
#   val/pass@1, val/gain, val/trace_truth    on validation puzzles
#   trouble              the codes below. result.json has a sentence for each that holds at the end
#
# From its tenth step, a run is checked over its last 20:
#   format_not_learnt    over 10% of the starting model's responses were malformed or truncated; SFT is the cause
#   losing_format, lost_format    that share has risen by 10 points, or is over 60%
#   no_signal            under 1% of groups had an advantage
#   solving_less         the solved rate has clearly halved from its best, and no recent validation denies it
#   more_illegal         likewise, legal answers have halved or fallen by 15 points
#   limit_too_low        your max_new_tokens is too low for some training puzzles
#
# The folder also has checkpoints/step-000050/, each of which serves as an init=, and rollouts.jsonl.
