# Run a whole experiment: take a grid of models through pretraining, SFT and RL to a report.
# study= picks a preset, which overrides these defaults: demo (the default), ladder, matched, gpu,
# paper, math, math_paper, or the path of a YAML file. If out= already holds a study, the keys that
# you do not give keep that study's values.
# A study is a graph of commands, called nodes. Pretraining uses a warmup-stable-decay (WSD)
# schedule: all budgets of one size and seed share a run at a constant learning rate, the trunk,
# and each branches from it for its own decay, the cooldown.

out: out/study
task: chess  # chess or math. For math, the next three keys take documents, problems and test problems
prompt: history  # what chess models read: history (the game so far, as in the paper) or position
games: null  # PGN files or a games folder; null: generate synthetic games by self-play
puzzles: null  # a puzzle table (mined puzzles are added to it) or a puzzles folder (used as it is)
test_puzzles: null  # a puzzle table to use only as a test set
sizes: [100k, 300k]  # model sizes, as for pretrain's model=
imported: []  # folders written by import: more pretrained models to add to the grid
budgets: [1e6, 2e6, 4e6]  # pretraining tokens; each size is trained on each budget
target_losses: []  # train each size to these losses instead; the largest budget is then the limit
seed: 0
seeds: 1  # how many seeds to repeat every run with, from pretraining on
independent_seeds: true  # give each size and variant its own seeds, and so its own order of data
trunk_share: 0.75  # share of a budget that is trained on the trunk; the rest is its cooldown
# A trunk has the recipe of one budget, and serves those within a factor of 4. Others get another trunk.
trunks_tuned_for: null  # that budget; null: the middle of the budgets. It does not apply to target_losses
cooldown:
  tokens: null  # give every cooldown this many tokens, instead of using trunk_share
  data: {}  # to cool down on different data: keys of corpus or text, as in {input: [better/]}
proposer:  # the model that writes the SFT traces; it is not one of those being compared
  model: 100k
  tokens: 2e6
split: test  # the puzzles to score: test, or val while you are still tuning
primary: balanced  # the puzzle source whose pass@1 is fitted: balanced, mined, generated, lichess, table or test_table
margin: null  # for the fit: a difference in accuracy too small to matter; null: 0.02
sweep: {}  # more axes for the grid, as in sweep.rl.reward=[solved,progress]
arms: {}  # named recipes for the whole grid, as in arms.muon={rl.optimizer:muon,rl.lr:5e-4}
per_size: {}  # budgets, seeds or stage keys for one size only, as in {300k: {rl.lr: 1e-4}}
extra: {}  # single runs to add, as in {control: {size: 100k, budget: 2e6, rl.kl_coef: 0.01}}
pick_rates:  # learning rates to try for each size; the best on validation data replaces lr
  pretrain: []  # picked again for each optimizer, shape or other change to pretrain's keys
  sft: []
  rl: []
  budget: null  # the trials start from the model with this budget; null: the size's smallest
  rl_steps: 100  # the length of each RL trial; it does not change with rl.steps
  widen: 2  # while the best is the lowest or highest, try up to this many more rates beyond it
analyses: {}  # analyses to run, each with a pattern of run names, as in {policy: '*', traces: '300k-*'}
reuse: null  # another study's folder; its finished nodes are copied instead of being run again
reuse_through: sft  # the last stage to reuse: games, pretrain, traces or sft
rerun_from: null  # a stage to redo with all that follows it, such as rl; old folders go to replaced/
launcher: local  # local, or slurm to submit the nodes as jobs and return
site: null  # for slurm: a file that describes your cluster, like slurm/site.yaml
workers: null  # nodes to run at once; null: one for each GPU (four, if all sizes are under 5m), or else for each core, up to 8
dry_run: false  # run nothing, but estimate the GPU-hours, memory, disk and wall time of each stage
show_commands: false  # in a dry run, also print every node's command line
doctor: null  # for a dry run: a folder from `chesslm doctor`, whose measured speeds it then uses

# To set a key of text, problems, pretrain, traces, sft, rl, eval or analyze, put that name first,
# as in rl.steps=200. Keys of `games` go under corpus, and keys of `puzzles` under puzzle_set.

# An arm may hold keys of corpus, text, pretrain, traces, sft and rl, and also:
#   skip_sft: true       RL starts from the pretrained model
#   cooldown.data.KEY    it shares the trunk, and cools down on other data, which it reads from the start
#   pick_rates.STAGE     rates to try with its own keys
# pick_rates tunes the stages in order, on one model of each size, so a pick may be too high for weaker ones.
# A rate that stays at the edge of those tried is the trouble rate_at_edge.
# target_losses cannot be combined with cooldown.
#
# The folder has report.html, logs/, a folder for each node, and graph.json with every node's keys.
# result.json has spearman, verdict, questions, trouble by node, and runs: the rows that `fit` reads.
