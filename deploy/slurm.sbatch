#!/bin/bash
# From the repository's root, with qfleet's environment active:
#
#   sbatch --nodes=4 --cpus-per-task=32 deploy/slurm.sbatch RUN PRESET|FILE [key=value ...]
#
# Five minutes before the time limit the run checkpoints and the job requeues itself, until the run finishes.
#SBATCH --job-name=qfleet
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

export PATH=${QFLEET_DEPLOY:-$SLURM_SUBMIT_DIR/deploy}/bin:$PATH
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
export RAY_TMPDIR=/tmp/qfleet-$SLURM_JOB_ID
port=$((20000 + SLURM_JOB_ID % 10000))
export RAY_ADDRESS=$SLURMD_NODENAME:$port
offer=(--num-cpus="$SLURM_CPUS_PER_TASK" --resources='{"slurm_node": 1}')
each=(srun --overlap --ntasks-per-node=1 --cpus-per-task="$SLURM_CPUS_PER_TASK")

nodes=()
leave_nothing() {
    trap - EXIT
    kill -TERM "${nodes[@]}" || true
    wait
    "${each[@]}" rm -rf "$RAY_TMPDIR"
}
trap leave_nothing EXIT
supervisor='' out_of_time=''
trap 'out_of_time=1; [[ -z $supervisor ]] || kill -TERM "$supervisor"' USR1

# With --block, Ray stays among the job's descendants, where Slurm can find it.
ray start --head --block --port="$port" --include-dashboard=false --disable-usage-stats "${offer[@]}" &
nodes+=($!)
until [[ -e $RAY_TMPDIR/ray/ray_current_cluster ]]; do
    kill -0 "${nodes[0]}"
    sleep 0.5
done
if ((others = SLURM_JOB_NUM_NODES - 1)); then
    "${each[@]}" --nodes="$others" --ntasks="$others" --exclude="$SLURMD_NODENAME" \
        worker.sh "$RAY_ADDRESS" "${offer[@]}" &
    nodes+=($!)
fi
await_cluster.py slurm_node="$SLURM_JOB_NUM_NODES"
if [[ $out_of_time ]]; then
    echo "The job's time ran out before the run started; raise --time." >&2
    exit 1
fi

train_or_resume.sh "$@" &
supervisor=$! status=0
wait "$supervisor" || status=$?
if [[ $out_of_time ]]; then
    wait "$supervisor" && status=0 || status=$? # the signal cut the first wait short
    if ((status == 0)); then
        leave_nothing
        scontrol requeue "$SLURM_JOB_ID"
    fi
fi
exit "$status"
