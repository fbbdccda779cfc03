"""Fill Numba's cache, so that the tests' processes do not each compile the same code at once."""

from chesslm.domains.chess.rules.compiled import as_array
from chesslm.domains.chess.rules.keys import image_keys
from chesslm.domains.chess.rules.mates import first_mate
from chesslm.domains.chess.rules.pgn import read_pgn
from chesslm.domains.chess.rules.position import Position, from_uci
from chesslm.model.batch import Batch, Group
from chesslm.model.sizes import SIZES
from chesslm.model.transformer import Transformer

model = Transformer(SIZES["100k"])
model.use(frozenset({"cpu_kernels"}))
model(Batch([Group.answering([0, 1, 2], [[3, 4], [5]])])).sum().backward()

read_pgn(as_array(b"1. e4 *"), True)
game = from_uci(["e2e4"])
image_keys([game])
first_mate(as_array(game), 1, 1, 100)
Position.after(game).legal_moves()
