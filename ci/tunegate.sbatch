#!/usr/bin/env bash
#SBATCH --job-name=tunegate
#SBATCH --nodes=2
#SBATCH --exclusive
#SBATCH --time=12:00:00
# usage, in a checkout that all nodes share: sbatch --gpus-per-node=4 ci/tunegate.sbatch -m gb200
set -euo pipefail
exec "${PYTHON:-.venv/bin/python}" -m pytest --tunegate-strict "$@"
