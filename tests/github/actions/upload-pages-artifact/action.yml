name: Stand-in for actions/upload-pages-artifact
description: Copies the site into $ARTIFACTS.
inputs:
  path: { description: The site's folder. }
outputs:
  artifact_id: { description: The upload's id., value: "5" }
runs:
  using: composite
  steps:
    - shell: bash
      env:
        SOURCE: ${{ inputs.path }}
      run: mkdir -p "$ARTIFACTS/$GITHUB_RUN_ID" && cp -R "$SOURCE" "$ARTIFACTS/$GITHUB_RUN_ID/github-pages"
