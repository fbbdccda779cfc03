# Run a model as a UCI chess engine, for a GUI, cutechess or lichess-bot.
defaults:
  - _runtime
  - _self_

init: ???  # the folder of a chess model
step: null  # for an rl folder: the step of a kept checkpoint; null: the final model
temperature: 0.0  # 0 is greedy decoding
max_new_tokens: 1024  # token limit of one turn: the model's reasoning and its move
seed: 0
kernels: false  # their first use compiles them, which outlasts a front end's patience
