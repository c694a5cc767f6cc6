#!/bin/bash
# worker.sh HOST:PORT [options of ray start]
# Waits for the head to listen, then runs a Ray node until that fails or is stopped.
set -euo pipefail

head=$1
shift
until (: <"/dev/tcp/${head%:*}/${head##*:}") 2>/dev/null; do
    if ((SECONDS > 300)); then
        echo "no Ray head answers at $head" >&2
        exit 1
    fi
    sleep 0.5
done
exec ray start --address="$head" --block "$@"
