#!/bin/bash
# Install chesslm into .venv, with any extras named: scripts/setup.sh dev,bench
set -euo pipefail
cd "$(dirname "$0")/.."
[[ -x .venv/bin/pip ]] || python3 -m venv .venv
# A new environment gets the torch that the tests run on; one that you put there first is kept.
torch=$(compgen -G '.venv/lib/*/site-packages/torch' >/dev/null && echo torch || echo torch==2.13.0)
echo "Installing into .venv" >&2
.venv/bin/pip install --quiet "$torch" --editable ".${1:+[$1]}"
