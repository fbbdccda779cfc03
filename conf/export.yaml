# Write a model as a folder that transformers loads, with its tokenizer and a model card.
init: ???  # a folder that holds a model
out: ???
step: null  # of an rl folder: a kept checkpoint's step; null: the final model
scores: []  # eval folders of this model, whose scores the card states
