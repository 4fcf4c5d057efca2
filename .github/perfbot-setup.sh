# The environment in which perfbot's workflows measure models/: the pinned libraries, and nothing of perfbot.
set -euo pipefail

python3 -m venv "$RUNNER_TEMP/models"
"$RUNNER_TEMP/models/bin/pip" install --quiet --constraint .ci/constraints.txt torch transformers kernels
echo "$RUNNER_TEMP/models/bin" >>"$GITHUB_PATH"
