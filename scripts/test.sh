#!/bin/bash
# Set up, then run the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh dev
# One more than the cores, since some tests spend their time waiting for other programs.
workers=$(($(nproc) < 4 ? $(nproc) + 1 : 4))
exec .venv/bin/pytest --numprocesses=$workers --dist=loadfile --no-loadscope-reorder "$@"
