# Import a Qwen3 or Llama model from Hugging Face's format, for chess or for text.
# No code from the checkpoint is run.
defaults:
  - _runtime
  - _self_

input: null  # a Hugging Face folder, a hub name (owner/name[/subfolder]), or an earlier import's folder
hub: null  # in place of input: a hub name, even if a local folder has the same name
revision: null  # the revision of the hub repository; null: its main branch
out: ???
style: null  # how a chess model answers: base, answer or tree; null: base if it has 81 tokens, else tree
bos: null  # false: a chess model's prompts lack <bos>, as in the paper's scoring; null: true, or as imported before
tokens: null  # how many it was pretrained on, which a fit needs; null: read from a name like model_20m_16B
games: null  # a games or text folder; the model's loss is measured on its validation split
val_tokens: 2e6  # score at most this many validation tokens
context: 1024  # the window length for val_loss_windowed

# RoPE may be plain, linear, YaRN or Llama 3's. Biases, sliding windows and quantised weights are refused.
# The paper's SFT models were trained with <bos> and plain RoPE, but scored with YaRN and no <bos>. To compare with
# its figures, give bos=false. Validation loss, and a model that `sft` trains from it, still have <bos>.
