#!/bin/bash
# Trains under Slurm, and puts itself back in the queue until the run is finished. Its arguments are train.py's.
# Submit it from the folder of train.py, with your environment activated:
#
#   sbatch --gpus=1 --time=4:00:00 examples/train.sbatch --task=ocr_ctc --data_dir=scans
#
# Slurm's default is one CPU, on which loading would starve a GPU. Half of a job's CPUs load batches.
#
#SBATCH --job-name=reprise
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=8
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

RUN_AGAIN=75 # train.py's status when it has saved and stopped for its time limit
TERMINATED=143 # and when it has done so for SIGTERM

for flag in "$@"; do
    if [[ $flag =~ ^--?fresh(=|$) ]]; then
        echo "Error: with --fresh, each requeue would start over. Give the new run another --run_dir." >&2
        exit 2
    fi
done

# In a job array, the plain id of one element stands for all of them.
job=$SLURM_JOB_ID
if [[ -n ${SLURM_ARRAY_JOB_ID:-} ]]; then
    job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
fi

# One of the job's times, in seconds since 1970. It is empty if there is none, or if the job is being ended.
job_time() {
    SLURM_TIME_FORMAT=%s squeue --noheader --jobs="$job" --states=RUNNING,CONFIGURING --Format="$1" | tr -cd 0-9
}

# Slurm does not requeue a job whose time is up, so the run must stop before that.
end=$(job_time EndTime)
if [[ -n $end ]]; then
    seconds_left=$((end - $(date +%s)))
    set -- "--time_limit=$((seconds_left > 0 ? seconds_left : 1))" "$@"
fi

# A pre-empted job gets SIGTERM. Outlive that signal, so that the run has time to save.
trap : TERM

status=0
srun ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} python train.py "$@" || status=$?

# Slurm requeues a pre-empted job itself, unless it ends within its partition's GraceTime: that counts as a failure.
if ((status == RUN_AGAIN)) || [[ $status == "$TERMINATED" && -n $(job_time PreemptTime) ]]; then
    scontrol requeue "$job"
fi
exit "$status"
