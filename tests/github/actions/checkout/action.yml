name: Stand-in for actions/checkout
description: Fetches one commit with the job's token, and keeps no credentials.
inputs:
  ref: { description: What to check out., default: "${{ github.sha }}" }
  persist-credentials: { description: Must be false., default: "true" }
  fetch-depth: { description: 0 for all history., default: "1" }
  filter: { description: For a partial clone., default: "" }
  token: { description: The token., default: "${{ github.token }}" }
runs:
  using: composite
  steps:
    - shell: bash
      env:
        REF: ${{ inputs.ref }}
        PERSIST: ${{ inputs.persist-credentials }}
        DEPTH: ${{ inputs.fetch-depth }}
        FILTER: ${{ inputs.filter }}
        TOKEN: ${{ inputs.token }}
      run: |
        test "$PERSIST" = false
        git init --quiet .
        git remote add origin "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
        header="Authorization: basic $(printf 'x-access-token:%s' "$TOKEN" | base64)"
        git -c "http.extraheader=$header" fetch --quiet --depth="${DEPTH/#0/2147483647}" ${FILTER:+"--filter=$FILTER"} origin "$REF"
        git -c "http.extraheader=$header" checkout --quiet FETCH_HEAD
