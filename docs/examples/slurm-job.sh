#!/bin/bash
#SBATCH --gpus=1
#SBATCH --time=01:00:00
# Compute nodes have no network. So first, on the login node:
#   fixenv repair --prefix .venv --dry-run --save-plan plan.toml --save-wheels wheels
# Jobs that share one environment must not change it at once: for an array, apply it beforehand.
set -e
fixenv apply plan.toml --prefix .venv --yes --offline --find-links wheels
srun .venv/bin/python train.py
