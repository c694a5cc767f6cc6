#!/bin/bash
# train_or_resume.sh RUN PRESET|FILE [key=value ...]
# On a node of a Ray cluster: starts the run, or goes on with it. A scheduler can therefore repeat the same command.
set -euo pipefail

run=$1
shift
if [[ ! -e $run/status.json ]]; then
    exec qfleet train "$@" --run-dir "$run" --address auto
fi
state=$(qfleet status "$run" --json | python -c 'import json, sys; print(json.load(sys.stdin)["state"])')
if [[ $state == finished ]]; then
    echo "$run has finished. Name another run directory for a new run." >&2
    exit 0
fi
echo "$run exists, so it goes on with the settings in its config.yaml." >&2
exec qfleet resume "$run" --address auto
