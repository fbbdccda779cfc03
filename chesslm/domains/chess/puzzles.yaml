# Build a set of chess puzzles, from tables, by mining games or by generating them, and split it.

out: ???               # the folder to write

# Tables of puzzles: CSV, TSV, JSON, Parquet, EPD, or PGN with FEN tags; a file, folder or glob.
# A puzzle whose game is not known serves only models with prompt=position.
input: null            # a table to split into train, val and test
columns: {}            # the columns of input and test, if they have unusual names, as in {FEN: board, answer: key}
source: null           # lichess: download the table and its games, instead of reading input
test: null             # a table used only as a test set; never filtered
history: []            # if a table has no PGN column: files or games folders with its puzzles' games
fetch_missing: null    # for source=lichess: download the games that history lacks; null: only if there is no history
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
mate_shares: [0.75, 0.23, 0.02]  # the shares of mined and generated mates that take 1, 2 and 3 moves
max_answer_share: 0.008  # the largest share of the balanced puzzles that one piece and target square may solve
balanced_share: 0.6    # puzzles from this share of the games are balanced, and form the source `balanced`; 0: all are, as `mined`
tactic_share: 0.0      # share of mined puzzles that win material instead; these need the engine
engine: stockfish      # a UCI engine's command or path
max_history_tokens: null   # mine only this many tokens into a game, to keep prompts short

# Generating: synthetic mates with few pieces, which need no games and have no history.
generated: 0           # how many to make, over all splits
min_pieces: 4          # on the board, with the kings; more pieces and longer mates are harder
max_pieces: 7

val_share: 0.1         # shares of games whose puzzles go to val, and to test
test_share: 0.1

workers: null          # threads; null: one for each core. The output does not depend on it
seed: 0                # for keep and generated; a puzzle's split depends only on its game

# Layouts of input and test. Any table may also have Rating and Themes.
#   Lichess's    PuzzleId, FEN and Moves, which begins with the opponent's move. It needs no header, nor does DeepMind's
#   Positions    FEN, and answer, solution, target, best_move, bm or move: the solver's moves and the replies
#   Games        one of those answers, and PGN, movetext, input, game, history or prompt
#   EPD          bm, or dm. A mate is read from pv if all of it is there, and otherwise worked out, up to three moves.
#                Several best moves are skipped, unless they all mate
#   PGN          a FEN tag on each game; or a table of FEN and Moves. Of an even number of moves, the first
#                is the opponent's, unless the Result tag has that side win
# history= is matched on the column GameUrl or GameId. A game may end at the FEN, or anywhere after it.
#
# A tactic is labelled at depth 13: each of the solver's moves scores 2.5 pawns or more, the next best at most
# 0.75, and the line gains two pawns. Which are found depends on the engine's version.
#
# The folder has train, val and test.parquet: id, source, rating, themes, history (the tokens of the game or
# set-up), solution, and the 64-bit keys position and game. result.json counts `sources`, `without_history` and `skipped`.
