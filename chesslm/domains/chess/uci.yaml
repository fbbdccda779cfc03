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

# Where the model writes no legal move, the engine plays its likeliest one, and reports how often that happened.
# A game longer than the context is cut to its latest moves, and the model then plays much worse. Given a position
# without its moves, a model that reads histories plays at random. The score is the material, or a mate.
# Clocks, depths and options are ignored, and `stop` waits for the move.
