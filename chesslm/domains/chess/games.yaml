# Tokenize chess games for pretraining, from files, Lichess or self-play.

out: ???               # the folder to write
prompt: null           # what a model reads: history (a game from its start) or position (a board, then ten plies); null: as an input folder has it, or else history

# Where the games come from. Give either input or source.
input: []              # PGN, lines of moves, a table or the paper's .npy shards (a file, folder, glob, or - for stdin), a games folder, or a [list]
column: null           # a table's column of moves; null: the one with a usual name, such as moves or pgn
columns: {}            # a table's other columns, if they have unusual names, as in {WhiteElo: elo_w}
source: null           # selfplay (generates synthetic games; for prompt=position, short endgames) or lichess (downloads the monthly dumps)
games: 40000           # for source=selfplay: how many games to play
months: []             # for source=lichess: 2022-01, 2022-01..2022-12 or a [list]
database_url: https://database.lichess.org   # for source=lichess: the site or a mirror of it
keep_download: null    # keep a month's dump on disk while it is read, to resume it; null: in Slurm jobs
partial: false         # accept a truncated archive, and drop its incomplete last game
tokens: null           # stop once the train split holds this many tokens

# Filters. A game is dropped if it lacks a PGN tag that a filter needs.
# filter=study applies the paper's: blitz and rapid, Elo 800 to 3000, 10 or more plies, unique=id.
filter: none           # none, or study for the paper's filters; the keys below override it
min_elo: null          # bounds on the mean of the two players' ratings
max_elo: null
speeds: []             # any of ultrabullet, bullet, blitz, rapid, classical, correspondence
min_date: null         # as in 2022-01-31; both bounds are inclusive
max_date: null
min_plies: null        # bounds on a game's length; a ply is one move by one side
max_plies: null
unique: null           # id or moves: of games with the same Lichess id, or moves, keep the first
games_per_elo_bin: null   # balance ratings: keep at most this many games in each 200 Elo points
mate_share: null       # drop train games until this share of them end in mate; 0: none do; null: drop none
exclude: []            # puzzles folders; games that reach their val or test positions are dropped

# Mixing and splitting. Games that come from a games folder stay in the split that they had.
weights: []            # if input is a list of games folders: each one's share of the games' train tokens, before any are cut into rows
val: null              # a games folder whose val split to use, so that losses are comparable
val_share: 0.01        # share of games held out for the validation loss
mine_share: 0.25       # share of games kept out of pretraining, to mine puzzles from

workers: null          # threads; null: one for each core. The output does not depend on it
seed: 0                # for self-play and weights; a game's split depends only on its moves

# A table's columns. A dot marks a nested field, as in the NDJSON of Lichess's API.
#   Moves        movetext, moves, pgn, transcript, san, uci, moves_san or moves_uci: text, a list or a whole PGN
#   Lichess id   GameId or id; or a link in Site, LichessURL, GameUrl or url
#   Ratings      WhiteElo, white_rating or players.white.rating, and the same for Black
#   Date         UTCDate, Date, createdAt or end_time, with the year first or as Unix time
#   Clock        TimeControl (180+2), increment_code (minutes), clock.initial and clock.increment, speed or time_class
#   Variant      Variant or rules
#   Start        initialFen, initial_setup or FEN. Beside the first two, or a whole PGN, FEN is ignored
# A game's speed is Lichess's: the clock plus 40 increments, cut at 30, 180, 480, 1,500 and 21,600 seconds.
#
# In result.json, `skipped` counts games by reason, and `skipped_examples` has the file and line of the first.
#   variant, set_up_position      not standard chess; not from the initial position (for prompt=position: no sound FEN)
#   illegal_move, ambiguous_move, null_move, unreadable_move    a word is not exactly one legal move
#   broken_tag, unclosed_comment, unbalanced_variation, cut_short    the text is damaged
#   no_moves, too_long            no moves, or over 20,000 plies
#   speed, elo, date, plies, unknown_elo, unknown_date, unknown_clock, duplicate, elo_bin_full,
#   mate_share, weights           one of your filters dropped it
#   reaches_puzzle, in_validation_set    exclude= or val= dropped it
# Its `mate_share` is the share of the train games that end in mate.
#
# The folder has shards.json, and three files for each shard of about 2^28 tokens. train-00000.tokens has the
# games end to end, with <bos> and <eos>, at a byte a token; .lengths their lengths, as little-endian uint32;
# and .info each game's id, rating, date, clock and plies. With prompt=position, rows/ has what pretraining reads.
