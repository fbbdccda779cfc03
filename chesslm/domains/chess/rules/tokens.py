"""The paper's vocabulary, id for id, and the grammar of a move. Needs no compiled code.

A move is piece, origin, [x], target, [= piece], [+ or #]; castling is one token and any check
mark. Every id fits in a byte, so token sequences are `bytes`, which slice, compare and hash fast.

A set-up spells a position in the same tokens: the side that has moved, the side to move, and `=`.
A side is its colour (`.` or `...`), its castling rights, `x` and the square on which it can take
en passant, and then each piece and its square:

    ... Kg8 Pf7 Pg7 Ph7 . O-O Ke1 Rd7 Rh1 =
"""

import functools
import re
from collections.abc import Sequence

SQUARES = [file + rank for file in "abcdefgh" for rank in "12345678"]
# What a model may name as a puzzle's need.
SKILLS = (
    *("plain", "mating_pattern", "double_attack", "pin", "sacrifice", "king_attack"),
    *("pawn_play", "quiet_play", "capture", "other"),
)
# Stored models fix these ids. The tokens that a trace format adds come after them.
VOCABULARY = [
    *("<bos>", "<eos>", "<unk>"),
    *"KQRBNP",
    *SQUARES,
    *("x", "=", "+", "#", "O-O", "O-O-O", ".", "..."),
    *("<T>", "</T>", "<sep>", "<call_env>"),
    # chesslm's own, after the paper's 85.
    *("<right>", "<wrong>"),
    *(f"<{skill}>" for skill in SKILLS),
]
BOS, EOS, UNK = range(3)
KING, QUEEN, ROOK, BISHOP, KNIGHT, PAWN = range(3, 9)
FIRST_SQUARE = 9
CAPTURE, PROMOTE, CHECK, MATE, CASTLE_SHORT, CASTLE_LONG = range(73, 79)
THINK, END_THINK, SEPARATOR, CALL_ENV, RIGHT, WRONG, FIRST_SKILL = range(81, 88)
PRETRAIN_VOCAB_SIZE, PAPER_VOCAB_SIZE = 81, 85
WHITE, BLACK, END_SETUP = 79, 80, PROMOTE
MAX_MOVE_TOKENS, MAX_SETUP_TOKENS = 7, 73

MOVE = re.compile(
    rb"(?:[\x03-\x08][\x09-\x48]\x49?[\x09-\x48](?:\x4a[\x04-\x07])?|[\x4d\x4e])[\x4b\x4c]?"
)
_SIDE = rb"[\x4f\x50]\x4d?\x4e?(?:\x49.)?(?:[\x03-\x08][\x09-\x48])+"
_SETUP = re.compile(rb"%b%b\x4a" % (_SIDE, _SIDE), re.DOTALL)
_MARKS = bytes([CAPTURE, CHECK, MATE])
_UCI_PARTS = [name.lower() if name in (*SQUARES, *"QRBN") else "" for name in VOCABULARY]
_CASTLING_UCI = {CASTLE_SHORT: ("e1g1", "e8g8"), CASTLE_LONG: ("e1c1", "e8c8")}


def _image(is_flipped: bool, is_mirrored: bool) -> bytes:
    squares = [FIRST_SQUARE + (square ^ 7 * is_flipped ^ 56 * is_mirrored) for square in range(64)]
    colours = [BLACK, WHITE] if is_flipped else [WHITE, BLACK]
    before = bytes([*range(FIRST_SQUARE, CAPTURE), WHITE, BLACK])
    return bytes.maketrans(before, bytes([*squares, *colours]))


# For `bytes.translate`: as it is, with the colours flipped, mirrored left to right, and both.
IMAGES = [_image(flipped, mirrored) for mirrored in (False, True) for flipped in (False, True)]
IMAGES_WITH_CASTLING = 2  # the first two: nobody can castle in a mirror


def split_setup(line: bytes) -> tuple[bytes, bytes]:
    """A line's set-up, which is empty if it starts as a game does, and its moves."""
    end = match.end() if (match := _SETUP.match(line)) else 0
    return line[:end], line[end:]


def split_moves(tokens: bytes) -> list[bytes]:
    return MOVE.findall(split_setup(tokens)[1])


def is_black_after(line: bytes) -> bool:
    return line.startswith(bytes([WHITE])) != len(split_moves(line)) % 2


def without_last_move(line: bytes) -> bytes:
    return line[: -len(split_moves(line)[-1])]


def without_marks(move: bytes) -> bytes:
    """What identifies a move: as in PGN, `x`, `+` and `#` only comment on it."""
    return move.translate(None, _MARKS)


def target(move: bytes) -> bytes:
    """The token of its target square. Castling has none."""
    return without_marks(move)[2:3]


@functools.cache
def piece_and_target(move: bytes) -> str:
    """A move without its origin or marks, as in Qg7, Pe8=Q or O-O."""
    bare = without_marks(move)
    return "".join(VOCABULARY[token] for token in bare[:1] + bare[2:])


def to_text(tokens: bytes, names: Sequence[str] = VOCABULARY) -> str:
    """Tokens for people, as in `<bos> Pe2e4 Pe7e5 <T>`. Stray tokens stand alone."""
    words = []
    for word in re.findall(b"%b|%b|." % (_SETUP.pattern, MOVE.pattern), tokens, re.DOTALL):
        is_setup = word[0] in (WHITE, BLACK)
        words += re.findall(rb"[\x03-\x08\x49].|.", word, re.DOTALL) if is_setup else [word]
    return " ".join("".join(names[token] for token in word) for word in words)


def from_text(text: str, names: Sequence[str] = VOCABULARY) -> bytes:
    """The tokens of a text, with or without spaces between them."""
    pattern, ids = _reader(tuple(names))
    try:
        return bytes(ids[word] for word in pattern.findall(text))
    except KeyError as error:
        raise ValueError(f"{error} is not a token. Write one of your own as <name>.") from None


@functools.lru_cache(maxsize=4)
def _reader(names: tuple[str, ...]) -> tuple[re.Pattern[str], dict[str, int]]:
    known = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.compile(rf"{known}|\S+"), {name: token for token, name in enumerate(names)}


def to_uci(line: bytes, is_black: bool = False) -> list[str]:
    """`is_black` says who plays the first of the moves, unless a set-up does."""
    return [
        _CASTLING_UCI[move[0]][ply % 2]
        if move[0] in _CASTLING_UCI
        else "".join([_UCI_PARTS[token] for token in move[1:]])
        for ply, move in enumerate(split_moves(line), is_black or line.startswith(bytes([WHITE])))
    ]
