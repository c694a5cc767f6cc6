#!/bin/bash
# head.sh RUN PRESET|FILE [key=value ...]
# A container's main process: starts a Ray head, waits for a node of each kind, and supervises the run.
set -euo pipefail

if [[ ! -s $RAY_AUTH_TOKEN_PATH ]]; then
    (umask 077 && python -c 'import secrets; print(secrets.token_hex(32))' >"$RAY_AUTH_TOKEN_PATH.new")
    mv "$RAY_AUTH_TOKEN_PATH.new" "$RAY_AUTH_TOKEN_PATH"
fi
ray start --head --port=6379 --num-cpus=0 --include-dashboard=false --disable-usage-stats
await_cluster.py qfleet_learner=1 qfleet_shard=1 CPU=1
exec train_or_resume.sh "$@"
