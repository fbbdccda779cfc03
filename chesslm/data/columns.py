"""Finding the columns that a caller wants among those that a table has."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from chesslm.utils.errors import UserError, excerpt

_NAMES_SHOWN_CHARACTERS = 200

# Given a first row that is no header, names its columns; or returns None.
Headerless = Callable[[list[str]], Sequence[str] | None]


class WrongColumns(UserError):
    """A column is missing, or there are two that it could be."""


class MissingColumns(WrongColumns):
    pass


@dataclass(frozen=True)
class Columns:
    """Names match whatever their letter case, spaces and underscores.

    `a.b` is a field inside the column `a`. `a|b` is a column that may have either name; if a table
    has several such columns, the one that is named exactly `a` is meant. If a required column is
    not at a table's top level, fields are known by their own names, however deep they lie.
    """

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    headerless: Headerless | None = None
    names: Mapping[str, str] = field(default_factory=dict)  # the user's `columns=`: ours to theirs

    def missing(self, names: Sequence[str]) -> list[str]:
        # One cell such as games.pgn is a title, and no field.
        present = set(map(_plain, [*names, *map(_leaf, names if len(names) > 1 else [])]))
        wanted = (*self.required, *self.names)
        return [column for column in wanted if not self._spellings(column) & present]

    def locate(self, names: Sequence[str], where: str) -> dict[str, int]:
        """The place among `names` of each column that is there."""
        if missing := self.missing(names):
            shown = dict.fromkeys(self._given_name(column) or column for column in missing)
            raise MissingColumns(
                f"{where} has no column {', '.join(shown).replace('|', ' or ')}. "
                f"Found {excerpt(', '.join(names), _NAMES_SHOWN_CHARACTERS)}."
            )
        is_nested = not all(self._named(column, names) for column in self.required)
        leaves, home = list(map(_leaf, names)), ""
        places: dict[str, int] = {}
        for column in (*self.required, *self.optional):
            alike = self._named(column, names)
            if is_nested and not alike:
                alike = self._named(column, leaves)
                # Beside the first column, or else no deeper than it: not a player's `id`, say.
                beside = [at for at in alike if names[at] == home + leaves[at]]
                near = [at for at in alike if names[at].count(".") <= max(1, home.count("."))]
                alike = beside or (alike if column in self.required else near * (len(near) == 1))
            first = column.partition("|")[0]
            matches = [at for at in alike if first in (names[at], leaves[at])] or alike
            if len(matches) > 1:
                named = " and ".join(dict.fromkeys(names[at] for at in matches))
                raise WrongColumns(f"{where} has {len(matches)} columns named {named}.")
            if matches:
                home = home if places else names[matches[0]].removesuffix(leaves[matches[0]])
                places[column] = matches[0]
        return places

    def _named(self, column: str, names: Sequence[str]) -> list[int]:
        spellings = self._spellings(column)
        return [at for at, name in enumerate(names) if _plain(name) in spellings]

    def _given_name(self, column: str) -> str | None:
        usual = _usual_spellings(column)
        return next((theirs for ours, theirs in self.names.items() if _plain(ours) in usual), None)

    def _spellings(self, column: str) -> frozenset[str]:
        """A column that the user has named as one of ours is no other."""
        if given := self._given_name(column):
            return frozenset([_plain(given)])
        return _usual_spellings(column) - set(map(_plain, self.names.values()))


def check_names(names: Mapping[str, str], known: Iterable[str]) -> None:
    """For `columns=`: a misspelt name would otherwise be passed over."""
    usual = {column.partition("|")[0]: _usual_spellings(column) for column in known}
    for ours in names:
        if not any(_plain(ours) in spellings for spellings in usual.values()):
            raise UserError(f"columns= has {ours}, which is none of {', '.join(usual)}.")


def _leaf(name: str) -> str:
    return name if " " in name else name.rpartition(".")[2]


@functools.cache
def _usual_spellings(column: str) -> frozenset[str]:
    return frozenset(map(_plain, column.split("|")))


@functools.lru_cache(maxsize=1024)
def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
