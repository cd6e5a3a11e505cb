#!/usr/bin/env bash
# Installs tunegate for the later steps of a GitHub job. Needs Python 3.11 or later.
set -euo pipefail
python3 -m venv "$RUNNER_TEMP/tunegate"
"$RUNNER_TEMP/tunegate/bin/pip" install --quiet -r ci/tunegate-requirements.txt
echo "$RUNNER_TEMP/tunegate/bin" >>"$GITHUB_PATH"
