#!/usr/bin/env bash
# The same as `make deploy`. Its arguments are passed on to gcloud. See docs/deploy.md.
set -euo pipefail
cd "$(dirname "$0")"

VENV=${VENV:-.venv}
make --silent "$VENV/.installed"
exec "$VENV/bin/python" -m adk_function deploy -- "$@"
