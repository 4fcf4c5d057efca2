name: Stand-in for actions/deploy-pages
description: Marks the uploaded site as published.
runs:
  using: composite
  steps:
    - shell: bash
      run: mv "$ARTIFACTS/$GITHUB_RUN_ID/github-pages" "$ARTIFACTS/$GITHUB_RUN_ID/published"
