"""Users' own functions, named in a setting as `module:function`."""

import pkgutil
import sys
from collections.abc import Callable

from chesslm.runs.errors import UserError


def user_function(key: str, name: str) -> Callable:
    sys.path.append("")  # a file in the working directory counts as a module
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{key}={name}: {error}") from error
