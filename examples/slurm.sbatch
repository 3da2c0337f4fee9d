#!/bin/bash
# Train examples/speech_ddp.py under SLURM. From the repository's root:
#
#     sbatch examples/slurm.sbatch [arguments of speech_ddp.py]
#     tbmux status runs/slurm-JOB_ID
#
# For a real job, add --nodes and --gpus-per-node. tbmux needs nothing from this file: it takes the
# ranks and the launch from srun. A requeued job keeps its id, and so resumes in its directory.

#SBATCH --job-name=speech
#SBATCH --ntasks-per-node=4
#SBATCH --time=00:30:00
#SBATCH --requeue
#SBATCH --open-mode=append

set -euo pipefail

python=${PYTHON:-$(command -v .venv/bin/python || command -v python3)}
export MASTER_ADDR=127.0.0.1
if [ "$SLURM_JOB_NUM_NODES" -gt 1 ]; then
    MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
fi
export MASTER_PORT=${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}

srun --kill-on-bad-exit "$python" examples/speech_ddp.py --log-dir "runs/slurm-$SLURM_JOB_ID" "$@"
