"""Games from text: PGN, and moves without tags. Every format ends in `parse`."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from chesslm.data import streams
from chesslm.domains.chess.games.game_batch import INFO, UNSPLIT, GameBatch
from chesslm.domains.chess.rules import tags
from chesslm.domains.chess.rules.keys import sequence_keys
from chesslm.domains.chess.rules.pgn import FAULTS, read_pgn
from chesslm.utils.errors import UserError
from chesslm.utils.threads import ordered_map

BLOCK_BYTES = 1 << 21
MAX_GAME_BYTES = 1 << 24
_FOUND_BYTES = 256
_DATE_TAG = re.compile(r'Date "([^"\n]+)"')

# Yields batches from the start, given 0, or after the one whose `resume_at` it is given.
Source = Callable[[int], Iterator[GameBatch]]
# What ends a game, besides all that ends one in PGN.
GameEnd = re.Pattern[bytes] | None


def breaks_in(text: np.ndarray, game_end: GameEnd) -> list[int]:
    return [match.end() for match in game_end.finditer(text.data)] if game_end else []


def parse(
    text: np.ndarray,
    final: bool,
    locate: Callable[[int], str],
    breaks: Sequence[int] | np.ndarray = (),
) -> tuple[GameBatch, int]:
    """The games in `text`, and how much of it they use. `locate` names an offset for the user."""
    tokens, records, used = read_pgn(text, final, breaks)
    faults = records[:, tags.FAULT]
    sound = records[faults == 0]
    info = np.zeros(len(sound), INFO)
    info["length"], info["plies"] = sound[:, tags.LENGTH], sound[:, tags.PLIES]
    info["id"], info["date"] = sound[:, tags.GAME_ID], sound[:, tags.DATE]
    info["seconds"], info["split"] = sound[:, tags.SECONDS], UNSPLIT
    ratings = sound[:, [tags.WHITE_ELO, tags.BLACK_ELO]]
    info["elo"] = ratings.sum(axis=1) // 2 * ((ratings > 0) & (ratings < 10_000)).all(axis=1)
    batch = GameBatch(tokens, info)
    info["key"] = sequence_keys(tokens, batch.ends)
    for fault in np.unique(faults[faults > 0]):
        faulty = records[faults == fault]
        where = locate(faulty[0, tags.OFFSET])
        batch.skipped.add(FAULTS[fault], len(faulty), where, bad_text(text, faulty[0]))
    if len(set_up := sound[batch.is_set_up]):
        batch.skipped.foreseen["set_up_position"] = locate(set_up[0, tags.OFFSET]), ""
    if len(undated := sound[info["date"] == 0]):
        offset = undated[0, tags.OFFSET]
        date = _DATE_TAG.search(_text_at(text, offset).partition("\n\n")[0])
        batch.skipped.foreseen["unknown_date"] = locate(offset), date[1] if date else ""
    return batch, used


def bad_text(text: np.ndarray, record: np.ndarray) -> str:
    """A faulty game's text from the word that could not be used, if a word is at fault."""
    return _text_at(text, record[tags.BAD_WORD] - 1) if record[tags.BAD_WORD] else ""


def _text_at(text: np.ndarray, offset: int) -> str:
    return text[offset : offset + _FOUND_BYTES].tobytes().decode("utf-8-sig", "replace").strip()


class _Block(NamedTuple):
    text: np.ndarray
    line: int
    final: bool
    number: int


def pgn_batches(
    name: str,
    chunks: Iterator[bytes],
    workers: int | None,
    partial: bool = False,
    start: int = 0,
    game_end: GameEnd = None,
) -> Iterator[GameBatch]:
    """Blocks are parsed in parallel, on the guess that each starts a game.

    When one turns out to end inside a game, that game and the next block are parsed again as one.
    """

    def parse_block(block: _Block) -> tuple[GameBatch, _Block]:
        def line_at(offset: int) -> int:
            return block.line + _count_lines(block.text[:offset])

        final = block.final and not partial
        # The last block ends in a newline of ours, which must not pass a cut line off as whole.
        breaks = breaks_in(block.text[:-1] if block.final else block.text, game_end)
        batch, used = parse(block.text, final, lambda offset: f"{name}:{line_at(offset)}", breaks)
        has_nothing = final and block.number == 0 and not (len(batch.info) or batch.skipped.counts)
        if has_nothing and (found := _text_at(block.text, 0)):  # all of it reads as comments
            batch.skipped.add("no_moves", 1, f"{name}:1", found)
        rest = block.text[used:]
        return batch, block._replace(text=rest, line=line_at(used) if len(rest) else 0)

    blocks = (block for block in _blocks(name, chunks, partial) if block.number >= start)
    rest = None
    for block, (batch, left) in ordered_map(lambda b: (b, parse_block(b)), blocks, workers):
        if rest is not None:
            text = np.concatenate([rest.text, block.text])
            batch, left = parse_block(block._replace(text=text, line=rest.line))
        rest = left if len(left.text) else None
        if len(left.text) > MAX_GAME_BYTES:
            raise UserError(f"{name}:{left.line}: a game of over {MAX_GAME_BYTES >> 20} MiB.")
        if rest is None:
            batch.resume_at = block.number + 1
        elif block.final:
            batch.skipped.add("cut_short", 1, f"{name}:{rest.line}")
        yield batch


def _count_lines(text: np.ndarray) -> int:
    return int(np.count_nonzero(text == ord("\n")) or np.count_nonzero(text == ord("\r")))


def _blocks(name: str, chunks: Iterator[bytes], partial: bool) -> Iterator[_Block]:
    file = streams.as_utf8_file(name, up_to_cut(chunks, partial))
    tail, line, number, final = b"", 1, 0, False
    while not final:
        buffer = bytearray(BLOCK_BYTES)
        buffer[: len(tail)] = tail
        size = len(tail) + file.readinto(memoryview(buffer)[len(tail) :])
        final = size < BLOCK_BYTES
        if final:
            buffer[size] = ord("\n")
        cut = size + 1 if final else _likely_game_start(buffer)
        text, tail = np.frombuffer(buffer, np.uint8, cut), bytes(buffer[cut:size])
        yield _Block(text, line, final, number)
        line, number = line + _count_lines(text), number + 1


def _likely_game_start(buffer: bytearray) -> int:
    for sign in (b"\n[Event ", b"\n\n[", b"\n\n", b"\n", b"\r"):
        if (found := buffer.rfind(sign, len(buffer) // 2)) >= 0:
            return found + 1
    return len(buffer)


def up_to_cut(chunks: Iterator[bytes], partial: bool) -> Iterator[bytes]:
    try:
        yield from chunks
    except streams.CutShort as error:
        if not partial:
            raise UserError(f"{error} If a prefix is meant, give `games` partial=true.") from None
