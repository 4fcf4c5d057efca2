name: Stand-in for actions/download-artifact
description: Copies out of $ARTIFACTS. Like the real one, it gives a lone artifact no folder of its own.
inputs:
  pattern: { description: Which artifacts. }
  path: { description: Where to. }
  run-id: { description: The run that uploaded them., default: "${{ github.run_id }}" }
runs:
  using: composite
  steps:
    - shell: bash
      env:
        PATTERN: ${{ inputs.pattern }}
        TARGET: ${{ inputs.path }}
        RUN: ${{ inputs.run-id }}
      run: |
        shopt -s nullglob
        found=("$ARTIFACTS/$RUN"/$PATTERN)
        mkdir -p "$TARGET"
        if [ ${#found[@]} = 1 ]; then found=("${found[0]}/."); fi
        for artifact in "${found[@]}"; do cp -R "$artifact" "$TARGET"; done
