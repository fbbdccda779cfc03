"""PGN text to move tokens, in one compiled pass.

A game ends at its result, or failing that where the next one's tags or first move begin. A game
with a fault is still read to its end, so that its neighbours are unharmed.
"""

from collections.abc import Sequence

import numpy as np

from chesslm.domains.chess.rules import san, tags
from chesslm.domains.chess.rules.board import START
from chesslm.domains.chess.rules.compiled import find_any, int64
from chesslm.domains.chess.rules.notation import write_move
from chesslm.domains.chess.rules.san import characters, codes, read_san, word_code
from chesslm.domains.chess.rules.setups import read_fen, write_setup
from chesslm.domains.chess.rules.tags import IS_DIGIT, IS_NEWLINE, IS_SPACE, skip, tag_name
from chesslm.domains.chess.rules.tokens import BOS, EOS
from chesslm.utils.jit import compiled, inlined

MAX_PLIES = 20_000  # the 75-move rule ends every game before this
# A comment that has run this far into other games was left open.
_RUNAWAY_BYTES = 1 << 20

FAULTS = (
    "",
    "broken_tag",
    "variant",
    "set_up_position",
    "unreadable_move",
    "null_move",
    "illegal_move",
    "ambiguous_move",
    "no_moves",
    "too_long",
    "unclosed_comment",
    "unbalanced_variation",
)
_UNREADABLE, _NO_MOVES, _TOO_LONG, _OPEN_COMMENT, _UNBALANCED = 4, 8, 9, 10, 11
_NOT_A_GAME, _UNFINISHED = -1, -2

_IN_WORD = ~(IS_SPACE | characters("{()[;$*"))
_COMMENT_STOPS = tuple(b"{}\r\n")
_RESULTS = codes("1-0", "0-1", "1/2-1/2", "1/2", "½-½", "1–0", "0–1", "½–½", "1:0", "0:1")
_BYTE_ORDER_MARK, _NO_BREAK_SPACE, _ELLIPSIS = codes("\ufeff", "\xa0", "…")
_OPEN_BRACE, _CLOSE_BRACE, _OPEN, _CLOSE, _BRACKET = b"{}()["
_SEMICOLON, _PERCENT, _DOLLAR, _STAR, _DOT, _SPACE, _ZERO, _ONE = b";%$*. 01"


@inlined
def _filler(text: np.ndarray, at: int) -> int:
    """The length of a UTF-8 character here that only takes up room, or 0."""
    if text[at] < 0xC2:
        return 0
    if word_code(text, at, min(at + 2, len(text))) == _NO_BREAK_SPACE:
        return 2
    return 3 if word_code(text, at, min(at + 3, len(text))) in (_BYTE_ORDER_MARK, _ELLIPSIS) else 0


@inlined
def _starts_line(text: np.ndarray, at: int) -> bool:
    return at == 0 or IS_NEWLINE[text[at - 1]] or (at >= 3 and _filler(text, at - 3) == 3)


@inlined
def _comment_end(text: np.ndarray, start: int, final: bool) -> tuple[int, bool]:
    """Where a comment ends, and whether it was closed.

    A comment may quote tags. It was left open if, after them, another opens or none closes.
    """
    at, quoted_tags = find_any(text, start + 1, _COMMENT_STOPS), 0
    while at < len(text):
        if quoted_tags and (text[at] == _OPEN_BRACE or at - quoted_tags > _RUNAWAY_BYTES):
            return quoted_tags, False
        if text[at] == _CLOSE_BRACE:
            return at + 1, True
        at += 1
        if not quoted_tags and at < len(text) and text[at] == _BRACKET and tag_name(text, at)[1]:
            quoted_tags = at
        at = find_any(text, at, _COMMENT_STOPS)
    return (quoted_tags if quoted_tags and final else at), False


@inlined
def _is_first_move_number(text: np.ndarray, at: int) -> bool:
    """Whether `1.` starts a line here, and is not Black's `1...`."""
    if text[at] != _ONE or at + 3 >= len(text) or text[at + 1] != _DOT:
        return False
    following = at + 3 if text[at + 2] == _SPACE else at + 2
    return text[following] != _DOT and text[following] < 128 and _starts_line(text, at)


@compiled
def _read_game(
    text: np.ndarray, at: int, final: bool, out: np.ndarray, record: np.ndarray
) -> tuple[int, int]:
    """Read one game into `out` and `record`. Returns where it ends, and its fault."""
    board, written = START, int64(1)
    fault = depth = first_tag = plies = 0
    in_moves = ended = has_fen = needs_fen = False
    while at < len(text) and not ended:
        character = text[at]
        if character <= _SPACE or character == _DOT:
            at += 1
        elif character == _OPEN_BRACE:
            at, closed = _comment_end(text, at, final)
            if not closed:
                fault, ended = _OPEN_COMMENT, at < len(text)
        elif character == _SEMICOLON or (character == _PERCENT and _starts_line(text, at)):
            at = tags.line_end(text, at)
        elif character == _BRACKET:
            name, value = tag_name(text, at)
            if not (value or in_moves) and tags.may_be_ignored(text, at):
                at = tags.broken_tag_end(text, at)
            elif not value:
                if not fault:
                    record[tags.BAD_WORD] = at + 1
                fault = fault if fault else _UNREADABLE if in_moves else tags.BROKEN
                at = at + 1 if in_moves else tags.broken_tag_end(text, at)
            elif in_moves or name == first_tag:
                ended = True
            else:
                if not first_tag:
                    first_tag, record[tags.OFFSET] = name, at
                at, verdict = tags.read_tag(text, name, value, record)
                has_fen = has_fen or verdict in (tags.SET_UP, tags.INITIAL)
                needs_fen = needs_fen or verdict == tags.NEEDS_FEN
                if verdict == tags.SET_UP:
                    set_up, is_sound = read_fen(text, value)
                    if is_sound:
                        board, verdict = set_up, tags.HARMLESS
                        written = write_setup(board, out, int64(1))
                if verdict == tags.VARIANT or (verdict in (tags.BROKEN, tags.SET_UP) and not fault):
                    fault = verdict
        elif character in (_OPEN, _CLOSE):
            depth += 1 if character == _OPEN else -1
            if depth < 0:
                fault, depth = fault if fault else _UNBALANCED, 0
            at += 1
        elif character == _DOLLAR:
            at = skip(text, at + 1, IS_DIGIT)
        elif character == _STAR:
            at, ended = at + 1, depth == 0
        elif _filler(text, at):
            at += _filler(text, at)
        else:
            digits = skip(text, at, IS_DIGIT)
            if digits > at and character != _ZERO and _ends_number(text, digits):
                is_blacks = first_tag != 0 and plies == 1  # some write "1." before it too
                if in_moves and depth == 0 and not is_blacks and _is_first_move_number(text, at):
                    ended = True
                    continue
                if not (in_moves or first_tag or depth) and (digits > at + 1 or character != _ONE):
                    if not fault:
                        record[tags.BAD_WORD] = at + 1
                    fault = _UNREADABLE  # the tail of a game
                at = digits
                continue
            start, at = at, _word_end(text, at)
            if depth:
                continue
            if (digits > start or character > 127) and word_code(text, start, at) in _RESULTS:
                ended = at < len(text) or final
                continue
            move = san.UNREADABLE if fault else read_san(board, text, start, at)
            in_moves = in_moves or move != san.GLYPH
            if move >= 0 and plies == MAX_PLIES:
                fault = _TOO_LONG
            elif move >= 0:
                board, written = write_move(board, move, out, written)
                plies += 1
            elif move != san.GLYPH and not fault:
                fault = _UNREADABLE + san.UNREADABLE - move  # FAULTS has them in `san`'s order
                record[tags.BAD_WORD] = start + 1
    if not (ended or final):
        return at, _UNFINISHED
    if not (first_tag or in_moves or fault):
        return at, _NOT_A_GAME
    if needs_fen and not has_fen and fault != tags.VARIANT:
        fault = tags.SET_UP
    fault = fault if fault else _UNBALANCED if depth else _NO_MOVES if plies == 0 else 0
    if not fault:
        out[0], out[written] = BOS, EOS
        record[tags.LENGTH] = written + 1
    record[tags.PLIES] = plies
    return at, fault


@inlined
def _ends_number(text: np.ndarray, at: int) -> bool:
    return at == len(text) or text[at] == _DOT or not _IN_WORD[text[at]] or _filler(text, at) > 0


@inlined
def _word_end(text: np.ndarray, at: int) -> int:
    while at < len(text) and _IN_WORD[text[at]] and not _filler(text, at):
        at += 1
    return at


def read_pgn(
    text: np.ndarray, final: bool, breaks: Sequence[int] | np.ndarray = ()
) -> tuple[np.ndarray, np.ndarray, int]:
    """The sound games' tokens, a record for every game, and how much of `text` was used.

    Unless `text` is `final`, a game that might go on is left unused. No game or comment goes on
    past one of `breaks`, which are rising offsets, such as the ends of a table's rows.
    """
    return _read_parts(text, np.append(np.array(breaks, np.int64), len(text)), final)


@compiled
def _read_parts(
    text: np.ndarray, ends: np.ndarray, final: bool
) -> tuple[np.ndarray, np.ndarray, int]:
    tokens = np.empty(3 * len(text) + 16, np.uint8)  # at worst, "e4*" makes five
    records = np.zeros((len(ends) + len(text) // 512, tags.COLUMNS), np.int64)
    count = written = 0
    at = int64(0)
    for part in range(len(ends)):
        in_view, is_whole = text[: ends[part]], final or part < len(ends) - 1
        at = skip(in_view, at, IS_SPACE)
        while at < len(in_view):
            if count == len(records):
                records = np.concatenate((records, np.zeros_like(records)))
            record = records[count]
            record[tags.OFFSET] = at
            end, fault = _read_game(in_view, at, is_whole, tokens[written:], record)
            if fault == _UNFINISHED:
                break
            if fault != _NOT_A_GAME:
                record[tags.FAULT] = fault
                written += record[tags.LENGTH]
                count += 1
            at = skip(in_view, end, IS_SPACE)
    return tokens[:written], records[:count], at
