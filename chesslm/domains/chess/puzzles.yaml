# Build a set of chess puzzles, from Lichess tables or by mining games, and split it.

out: ???               # the folder to write

# Tables of Lichess puzzles: CSV, TSV, JSON Lines or Parquet; a file, folder or glob.
input: null            # a table to split into train, val and test
source: null           # lichess: download the table and its games, instead of reading input
test: null             # a table used only as a test set; never filtered
history: []            # if a table has no PGN column: files or games folders with its puzzles' games
fetch_missing: false   # for source=lichess with history: download the games that history lacks
database_url: https://database.lichess.org   # for source=lichess: where the table is
api_url: https://lichess.org                 # for source=lichess: where the games are

# Choosing among the puzzles of input or source.
# filter=study applies the paper's: rated above 800, deviation <= 100, popularity >= 0, 50+ plays.
filter: none           # none, or study for the paper's filters
keep: null             # keep at most this many: at random, unless you set the next two keys
rating_shares: null    # five shares of keep, for ratings (800, 1200], ... (2000, 2400] and above
balance_themes: false  # prefer puzzles whose themes, then lengths, are the rarest so far

# Mining: finding new puzzles by searching games.
mine: null             # a games folder: puzzles are mined from its mine split
mined: 8000            # the most puzzles to mine, over all splits
mate_shares: [0.75, 0.23, 0.02]  # the shares of mined mates that take 1, 2 and 3 moves
max_answer_share: 0.008  # the largest share of the balanced puzzles that one piece and target square may solve
balanced_share: 0.6    # puzzles from this share of the games are balanced, and form the source `balanced`; 0: all are, as `mined`
tactic_share: 0.0      # share of mined puzzles that win material instead; these need the engine
engine: stockfish      # a UCI engine's command or path
max_history_tokens: null   # mine only this many tokens into a game, to keep prompts short

val_share: 0.1         # shares of games whose puzzles go to val, and to test
test_share: 0.1

workers: null          # threads; null: one for each core. The output does not depend on it
seed: 0                # for keep; a puzzle's split depends only on its game
