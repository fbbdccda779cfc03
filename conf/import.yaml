# Take in a Qwen3 or Llama checkpoint, for chess or for text. None of its code is run.
defaults:
  - _runtime
  - _self_

input: null  # a Hugging Face folder, a hub name (owner/name, or owner/name/subfolder), or an import
hub: null  # a hub name, even if a folder has the same
revision: null  # of the hub's repository; null: its main branch
out: ???
style: null  # how a chess model answers: base, answer or tree; null: base for 81 tokens, else tree
tokens: null  # its pretraining tokens, which a fit needs; null: from a name like model_20m_16B
games: null  # a games or text folder on whose validation split to measure its loss
val_tokens: 2e6  # most validation tokens to score
context: 1024  # of the windows of val_loss_windowed
