"""PGN tag pairs, and the few whose values are kept."""

import re

import numpy as np

from chesslm.domains.chess.rules.compiled import as_array, find_any
from chesslm.domains.chess.rules.san import characters, codes, word_code
from chesslm.utils.jit import called, inlined

# The columns of a game's record. Unknown values are 0. BAD_WORD is one more than the offset of the
# word that could not be used. The PLIES of a faulty game are those before its fault.
OFFSET, FAULT, BAD_WORD, LENGTH, PLIES, GAME_ID, WHITE_ELO, BLACK_ELO, DATE, SECONDS = range(10)
COLUMNS = 10
# What a tag says about its game.
HARMLESS, BROKEN, VARIANT, SET_UP, INITIAL, NEEDS_FEN = range(6)
CORRESPONDENCE_SECONDS = 21_600  # as on Lichess

IS_NEWLINE = characters("\r\n")
IS_DIGIT = characters("0123456789")
IS_SPACE = np.arange(256) <= ord(" ")
_IS_BLANK = characters(" \t")
_IS_NAME = np.array([bytes([c]).isalnum() or c in b"_-" for c in range(256)])
_IS_CAPITAL = np.array([bytes([c]).isupper() for c in range(256)])
_FOLLOWS_TAG = characters("[{;1")
_NEWLINES, _VALUE_STOPS, _BRACKETS = tuple(b"\r\n"), tuple(b'"\r\n'), tuple(b"[]")
_MAX_VALUE_BYTES = 255  # the standard's
# A comment matches too, with no name, so that a tag which it quotes is passed over.
_TAG_OR_COMMENT = re.compile(rb'\[\s*([\w-]+)\s*"|\{[^}]*\}|;[^\r\n]*')
_QUOTE, _CLOSE, _BACKSLASH, _PLUS, _DASH, _SLASH, _STAR = b'"]\\+-/*'

_SITE, _URL, _ID = codes("Site", "LichessURL", "GameId")
_WHITE_ELO, _BLACK_ELO, _TIME_CONTROL = codes("WhiteElo", "BlackElo", "TimeControl")
_DATE, _UTC_DATE, _VARIANT, _FEN = codes("Date", "UTCDate", "Variant", "FEN")
_STANDARD = codes("", "?", "Standard", "Chess", "Classical", "Normal")
_FROM_POSITION = codes("From Position", "fromPosition")
(_LICHESS,) = codes("lichess.org/")
_BEFORE_ID = codes("game", "embed", "export")  # as in lichess.org/game/ID
_NOT_IDS = codes("analysis", "training", "practice")  # pages whose names are as long as one
_INITIAL = np.array(list(b"rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/RNBQKBNR w KQkq"))


@inlined
def skip(text: np.ndarray, at: int, table: np.ndarray) -> int:
    while at < len(text) and table[text[at]]:
        at += 1
    return at


@inlined
def line_end(text: np.ndarray, at: int) -> int:
    return find_any(text, at, _NEWLINES)


@inlined
def broken_tag_end(text: np.ndarray, at: int) -> int:
    """Its line's end or, if it was wrapped, its `]`: the rest must not be taken for moves."""
    end = line_end(text, at)
    close = find_any(text[: end + _MAX_VALUE_BYTES], end, _BRACKETS)
    is_wrapped = close < min(len(text), end + _MAX_VALUE_BYTES) and text[close] == _CLOSE
    return close + 1 if is_wrapped else end


@inlined
def may_be_ignored(text: np.ndarray, bracket: int) -> bool:
    """Whether a damaged tag has a name, and not one that could change what the moves mean."""
    start = skip(text, bracket + 1, _IS_BLANK)
    end = skip(text, start, _IS_NAME)
    is_named = end > start and _IS_CAPITAL[text[start]]
    return is_named and _is_harmless(text, word_code(text, start, end), end)


@inlined
def _is_harmless(text: np.ndarray, name: int, at: int) -> bool:
    """Passing over a damaged tag loses the rest of its line, so nothing may follow it there."""
    end = line_end(text, at)
    close = find_any(text[:end], at, _BRACKETS)
    is_last = close == end or skip(text, close + 1, _IS_BLANK) == end
    return is_last and name not in (_VARIANT, _FEN)


@inlined
def tag_name(text: np.ndarray, bracket: int) -> tuple[int, int]:
    """The code of the name in `[Name "`, and where the value starts; 0 if this is no tag."""
    start = skip(text, bracket + 1, IS_SPACE)
    end = skip(text, start, _IS_NAME)
    quote = skip(text, end, IS_SPACE)
    if end == start or quote == len(text) or text[quote] != _QUOTE:
        return 0, 0
    return word_code(text, start, end), quote + 1


@called
def _is_escaped(text: np.ndarray, quote: int) -> bool:
    first = quote
    while text[first - 1] == _BACKSLASH:  # the value's opening quote ends the run
        first -= 1
    return (quote - first) % 2 == 1


@inlined
def _value_end(text: np.ndarray, start: int) -> tuple[int, int]:
    """Where a value and its tag end. Many tools leave quotes and brackets unescaped."""
    at, first = find_any(text, start, _VALUE_STOPS), (0, 0)
    while at < len(text) and text[at] == _QUOTE:
        close = skip(text, at + 1, IS_SPACE)
        if close < len(text) and text[close] == _CLOSE:
            following = skip(text, close + 1, _IS_BLANK)
            if following == len(text) or IS_NEWLINE[text[following]]:
                return at, close + 1
            if not _is_escaped(text, at):
                if _FOLLOWS_TAG[text[following]]:
                    return at, close + 1
                first = first if first[0] else (at, close + 1)
        at = find_any(text, at + 1, _VALUE_STOPS)
    return first


@called
def _number(text: np.ndarray, at: int) -> tuple[int, int]:
    end, value = skip(text, at, IS_DIGIT), 0
    for digit in range(at, min(end, at + 9)):
        value = 10 * value + text[digit] - ord("0")
    return value, end


@inlined
def _game_id(text: np.ndarray, start: int, end: int) -> int:
    """A Lichess id's eight characters as one little-endian number. A player's link adds four."""
    if min(skip(text, start, _IS_NAME), end) - start not in (8, 12):
        return 0
    packed = 0
    for index in range(8):
        packed |= text[start + index] << 8 * index
    return packed


@inlined
def _id_in_path(text: np.ndarray, start: int, end: int) -> int:
    slash = skip(text, start, _IS_NAME)
    while slash < end and text[slash] == _SLASH and word_code(text, start, slash) in _BEFORE_ID:
        start = slash + 1
        slash = skip(text, start, _IS_NAME)
    return 0 if word_code(text, start, slash) in _NOT_IDS else _game_id(text, start, end)


@inlined
def _seconds(text: np.ndarray, start: int) -> int:
    """Lichess's estimate of a player's time: the clock, and 40 increments."""
    clock, at = _number(text, start + (text[start] == _STAR))  # a star marks a sandclock
    if text[at] == _SLASH:  # moves in a period
        clock, at = _number(text, at + 1)
    if text[at] == _DASH:
        return CORRESPONDENCE_SECONDS
    return clock + (40 * _number(text, at + 1)[0] if text[at] == _PLUS else 0)


@inlined
def _date(text: np.ndarray, start: int, end: int) -> int:
    """YYYYMMDD, with zeros for the parts that are unknown."""
    year, at = _number(text, start)
    if at - start != 4:
        return 0
    month, at = _number(text, min(at + 1, end))
    day = _number(text, min(at + 1, end))[0]
    return 10000 * year + (100 * month + day if month <= 12 and day <= 31 else 0)


@inlined
def _is_initial(text: np.ndarray, start: int, end: int) -> bool:
    same = 0
    while same < min(len(_INITIAL), end - start) and text[start + same] == _INITIAL[same]:
        same += 1
    return same == len(_INITIAL)


@called
def read_tag(text: np.ndarray, name: int, start: int, record: np.ndarray) -> tuple[int, int]:
    """Note the value at `start` in `record`. Returns the tag's end, and what it says."""
    end, after = _value_end(text, start)
    if not end:
        return broken_tag_end(text, start), HARMLESS if _is_harmless(text, name, start) else BROKEN
    if name in (_SITE, _URL):
        for at in range(start + 12, min(start + 25, end)):
            if text[at - 1] == _SLASH and word_code(text, at - 12, at) == _LICHESS:
                record[GAME_ID] = _id_in_path(text, at, end)
    elif name == _ID and end - start == 8:
        record[GAME_ID] = _game_id(text, start, end)
    elif name in (_WHITE_ELO, _BLACK_ELO):
        record[WHITE_ELO if name == _WHITE_ELO else BLACK_ELO] = _number(text, start)[0]
    elif name == _TIME_CONTROL:
        record[SECONDS] = _seconds(text, start)
    elif name == _UTC_DATE or (name == _DATE and not record[DATE]):
        date = _date(text, start, end)
        record[DATE] = date if date else record[DATE]
    elif name == _VARIANT and word_code(text, start, end) not in _STANDARD:
        return after, NEEDS_FEN if word_code(text, start, end) in _FROM_POSITION else VARIANT
    elif name == _FEN and end > start:
        return after, INITIAL if _is_initial(text, start, end) else SET_UP
    return after, HARMLESS


def tag_pairs(game: bytes) -> dict[str, str]:
    """All of a game's whole tags, by their names in lower case."""
    text, at, pairs = as_array(game), 0, {}
    while found := _TAG_OR_COMMENT.search(game, at):
        at = found.end()
        if found[1]:
            end, after = _value_end(text, at)
            if end:
                pairs[found[1].decode().lower()] = game[at:end].decode(errors="replace")
            at = after or broken_tag_end(text, at)
    return pairs
