#!/usr/bin/env bash
# Train through time limits and preemption: sbatch requeue.sbatch TARGET FOLDER [FLAG]...
# With "sweep" before the target, each task trains one run of a sweep at a time.
#SBATCH --ntasks=8
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

command=train
if [ "$1" = sweep ]; then
  command=sweep
  shift
fi
target=${1:?name a recipe, a config file or an environment}
folder=${2:?name the run folder}
shift 2

# Where a cluster kills all ranks once one exits, their 75 would become the code of a kill.
srun --kill-on-bad-exit=0 goalrl "$command" "$target" --out "$folder" --resume "$@"
code=$?
# 75: stopped by a signal, and saved.
if [ "$code" -eq 75 ]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$code"
