#!/usr/bin/env bash
# Installs perfbot from the checkout that holds this script, into an environment of its own, and sets the step's
# output `perfbot` to the command. The team's Python, its packages and the PATH stay as they are.
set -euo pipefail

source=$(cd "$(dirname "$0")/../../.." && pwd)
parts=(pyproject.toml README.md perfbot models templates .github/actions/install/requirements.txt)

# Of the runner's pip settings, only those that say how to reach an index are meant for perfbot's environment.
for name in "${!PIP_@}"; do
  case $name in
    *INDEX* | *PROXY | *CERT | *TIMEOUT | PIP_FIND_LINKS | PIP_TRUSTED_HOST | PIP_RETRIES | PIP_CONFIG_FILE | *CACHE_DIR) ;;
    *) unset "$name" ;;
  esac
done
# These override the same settings in a pip.conf.
export PIP_CONSTRAINT=/dev/null PIP_USER=false

for python in python3 python3.{14,13,12,11,10} python ""; do
  if [ -z "$python" ]; then
    echo "::error::perfbot needs Python 3.10 or newer with venv. Install it on the runner, or add actions/setup-python."
    exit 2
  fi
  "$python" -I -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null && break
done

# Named by content, so that a runner that keeps its disk installs each version of perfbot once.
key=$(cd "$source" && "$python" -I - "${parts[@]}" <<'PYTHON'
import hashlib, pathlib, sys

digest = hashlib.sha256(f"{sys.version} {sys.base_prefix}".encode())
for part in map(pathlib.Path, sys.argv[1:]):
    for path in sorted([part, *part.rglob("*")]):
        if path.is_file() and path.suffix != ".pyc":
            digest.update(bytes(path) + b"\0" + path.read_bytes())
print(digest.hexdigest()[:16])
PYTHON
)
cache="${RUNNER_TOOL_CACHE:-$RUNNER_TEMP}/perfbot"
mkdir -p "$cache"

if ! "$cache/$key/bin/python" -I -c 'import perfbot' 2>/dev/null; then
  find "$cache" -mindepth 1 -maxdepth 1 -mtime +30 -exec rm -rf {} +
  fresh=$(mktemp -d "$cache/$key.XXXXXX")
  "$python" -I -m venv "$fresh"
  # pip builds inside the folder that it is given.
  mkdir "$fresh/source"
  (cd "$source" && cp -R "${parts[@]}" "$fresh/source")
  # Some jobs hold a token that can write, so nothing is installed, or built, that the lock does not name by hash.
  install=("$fresh/bin/python" -I -m pip install --quiet --disable-pip-version-check --no-compile)
  "${install[@]}" --require-hashes --only-binary :all: --requirement "$fresh/source/requirements.txt"
  "${install[@]}" --no-index --no-deps --no-build-isolation "$fresh/source"
  rm -rf "$fresh/source"
  ln -sfn "$fresh" "$cache/$key"
fi
touch "$cache/$key/"

# -I keeps the working directory and the team's PYTHONPATH out of perfbot's imports.
folder=$(mktemp -d "$RUNNER_TEMP/perfbot.XXXXXX")
printf '#!/usr/bin/env bash\nexec %q -I -m perfbot "$@"\n' "$cache/$key/bin/python" >"$folder/perfbot"
chmod +x "$folder/perfbot"
{
  echo "perfbot=$folder/perfbot"
  echo "folder=$folder"
} >>"$GITHUB_OUTPUT"
