name: Say that a job of perfbot's failed
description: Sets an error status that links to this run. It does not use perfbot, whose installation may be what failed.

inputs:
  commit:
    description: The commit's id.
    required: true
  context:
    description: The status's name.
    required: true

runs:
  using: composite
  steps:
    - shell: bash
      env:
        COMMIT: ${{ inputs.commit }}
        CONTEXT: ${{ inputs.context }}
        GITHUB_TOKEN: ${{ github.token }}
      run: |
        [[ $COMMIT =~ ^[0-9a-f]+$ ]] || exit 0
        status=$(jq --null-input '{
          state: "error",
          context: env.CONTEXT,
          description: "A job of perfbot failed, so there is no verdict. See its log, then run it again.",
          target_url: "\(env.GITHUB_SERVER_URL)/\(env.GITHUB_REPOSITORY)/actions/runs/\(env.GITHUB_RUN_ID)"
        }')
        curl --silent --show-error --fail --retry 5 --output /dev/null --header "Authorization: Bearer $GITHUB_TOKEN" \
          --data "$status" "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/statuses/$COMMIT"
