#!/usr/bin/env bash
# Trains on several nodes, and queues itself again whenever its time runs out. The arguments after the
# script's name are those of `asrtool train`. Submit it where asrtool and torchrun are on PATH:
#
#   sbatch --nodes=2 --gpus-per-node=4 --cpus-per-task=32 --time=4:00:00 \
#     bin/train.sbatch conf/conformer.yaml feats/train feats/dev exp/conformer --device cuda
#
#SBATCH --job-name=asrtool-train
#SBATCH --ntasks-per-node=1
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

processes=${PROCESSES_PER_NODE:-${SLURM_GPUS_ON_NODE:-1}}
# Without --cpus-per-task: all the CPUs that the job has on each node, which Slurm lists as in 64(x2),32.
allotted=${SLURM_JOB_CPUS_PER_NODE:-${SLURM_CPUS_ON_NODE:-$(nproc)}}
cpus=${SLURM_CPUS_PER_TASK:-$(tr , '\n' <<<"$allotted" | cut -d '(' -f 1 | sort -n | head -n 1)}
if [ -z "$SLURM_CPUS_PER_TASK" ] && [ "$cpus" -lt "$processes" ]; then
  echo "error: Slurm gave $cpus CPU to $processes processes; submit with --cpus-per-task or --exclusive" >&2
  exit 1
fi
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export OMP_NUM_THREADS=$((cpus > processes ? cpus / processes : 1))
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=300 # seconds to save in, after a signal
export PYTHONSAFEPATH=1

# In the background, because bash runs a trap only between commands. srun passes the signal on.
srun --cpus-per-task="$cpus" torchrun --nnodes="$SLURM_JOB_NUM_NODES" --nproc-per-node="$processes" \
  --rdzv-backend=c10d --rdzv-endpoint="$first_node:$((20000 + SLURM_JOB_ID % 10000))" \
  --rdzv-id="$SLURM_JOB_ID" --signals-to-handle=SIGTERM,SIGINT,SIGUSR1 -m asrtool train "$@" &
training=$!

trap 'kill -USR1 $training; wait $training && exit; scontrol requeue "$SLURM_JOB_ID"' USR1
wait $training
