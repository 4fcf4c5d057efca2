name: Install perfbot
description: Puts the `perfbot` command on the PATH, in an environment of its own.

runs:
  using: composite
  steps:
    - id: install
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/install.sh"
    # The folder is one that the step above made, and holds only that command.
    - shell: bash
      env:
        FOLDER: ${{ steps.install.outputs.folder }}
      run: echo "$FOLDER" >> "$GITHUB_PATH" # zizmor: ignore[github-env]
