#!/usr/bin/env bash
# Creates .conda from environment.yml, or updates it when that file has changed.
set -euo pipefail
cd "$(dirname "$0")/.."

# A link leads to another checkout's environment, which is not ours to change.
[[ -L .conda ]] && exit

installed=.conda/conda-meta/environment.yml
if ! cmp --silent environment.yml $installed; then
  client=$(type -P micromamba || type -P mamba || type -P conda || true)
  if [[ -z $client ]]; then
    echo "ovbridge builds in a conda environment, but none of micromamba, mamba and conda is on PATH." >&2
    echo "Install one of them, and run make again." >&2
    exit 1
  fi
  [[ -d .conda/conda-meta ]] && action=update || action=create
  echo "Installing the packages of environment.yml in .conda"
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$client" env $action --quiet --prefix "$PWD/.conda" --file environment.yml
  .conda/bin/python tools/keep_licenses.py
  cp environment.yml $installed
fi

# Lets .conda/bin/python import the package from this checkout.
for folder in .conda/lib/python3.*/site-packages; do
  echo "$PWD/python" > "$folder/ovbridge.pth"
done
