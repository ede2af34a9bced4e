#!/bin/bash
# Runs `rp2f fit` with this script's arguments. Activate the environment that has rp2f, then:
#
#   one GPU:       sbatch rp2f.sbatch --config cifar100.yaml
#   two nodes:     sbatch --nodes=2 --ntasks-per-node=4 --gres=gpu:4 rp2f.sbatch --config ...
#   five seeds:    sbatch --array=0-4 rp2f.sbatch --config cifar100.yaml
#
# Leave --run_dir out of an array: each seed then gets a folder of its own under runs/.

#SBATCH --job-name=rp2f
#SBATCH --nodes=1
# One task for each GPU of a node.
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=4G
#SBATCH --time=04:00:00
# 600 s before the time limit, rp2f finishes its epoch, saves and requeues the job. The lead must
# be longer than a task's last epoch.
#SBATCH --signal=USR1@600
#SBATCH --requeue
#SBATCH --open-mode=append

# Some releases of srun do not inherit the cores. Without a GPU, add --trainer.accelerator cpu.
export OMP_NUM_THREADS="$SLURM_CPUS_PER_TASK"
srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    rp2f fit --trainer.accelerator cuda "$@" \
    --trainer.num_nodes "$SLURM_JOB_NUM_NODES" \
    --trainer.devices "$SLURM_NTASKS_PER_NODE" \
    ${SLURM_ARRAY_TASK_ID:+--seed_everything "$SLURM_ARRAY_TASK_ID"}
