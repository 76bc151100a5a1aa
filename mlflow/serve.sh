#!/usr/bin/env bash
# A tracking server that also serves artifacts. README.md beside this file lists its settings.
set -euo pipefail

data="${DATA_DIR:-$PWD/mlflow-data}"
mkdir -p "$data/artifacts"
data="$(cd "$data" && pwd)"

export DO_NOT_TRACK="${DO_NOT_TRACK:-true}"
export MLFLOW_DISABLE_TELEMETRY="${MLFLOW_DISABLE_TELEMETRY:-true}"
export MLFLOW_MODEL_CATALOG_URI="${MLFLOW_MODEL_CATALOG_URI-}"
export MLFLOW_SERVER_ENABLE_JOB_EXECUTION="${MLFLOW_SERVER_ENABLE_JOB_EXECUTION:-false}"
# In the environment rather than an argument, so that `ps` shows no password.
export MLFLOW_BACKEND_STORE_URI="${DATABASE_URL:-sqlite:///$data/mlflow.db}"

exec mlflow server --serve-artifacts --artifacts-destination "${ARTIFACTS:-$data/artifacts}" \
    --host "${BIND:-127.0.0.1}" --port "${PORT:-5000}" --workers "${WORKERS:-1}" "$@"
