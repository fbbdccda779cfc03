# Tokenize documents, for pretraining on math or any other text.

out: ???  # the folder to write
input: []  # JSON Lines or Parquet with a document in each row; each a file, folder or glob
column: text  # the column that holds the document
weights: []  # each input's share of the tokens, until one runs out; []: use all of every input
tokens: null  # stop after about this many tokens; null: at the end of the input
source: null  # arithmetic: generate synthetic worked word problems instead of reading input
step_shares: [0, 0.4, 0.35, 0.25]  # the shares of generated problems that take 1, 2, 3 ... steps

tokenizer: null  # a Hugging Face tokenizer's folder or hub name, or a text or model folder
hub_tokenizer: null  # in place of tokenizer: a hub name, even if a local folder has the same name
vocab_size: 4096  # if no tokenizer is given, a BPE tokenizer of this size is trained

exclude: []  # problems folders: documents that overlap their val or test questions are dropped
val_share: 0.002
val: null  # a text folder whose validation documents and tokenizer to use, so that losses are comparable
context: 1024  # longer documents are cut into pieces; pretrain's context must be at least this
shard_tokens: 1e8  # tokens in a shard; a stopped run resumes from its last complete shard
seed: 0  # for generated text

# A tokenizer needs an end-of-text token, and its chat template is used for prompts. Without one, BPE is
# trained on the first 20,000 documents of each input.
# The folder has shards as for `games`, without .info and in the smallest type that holds the vocabulary, and
# vocabulary.json, which every model made from it keeps.
