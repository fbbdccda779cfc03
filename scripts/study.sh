#!/bin/bash
# Set up, then run `chesslm study` with any keys given.
set -euo pipefail
scripts=$(dirname "$0")
"$scripts/setup.sh"
exec "$scripts/../.venv/bin/chesslm" study "$@"
