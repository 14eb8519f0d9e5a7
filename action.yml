name: opcheck gate
description: >-
  Checks the kernels, design documents and description of a pull request. Run it after
  actions/checkout with fetch-depth 0, in the Python environment that the kernels need.
branding:
  icon: check-circle
  color: green

inputs:
  base:
    description: The ref to compare with. By default, what the pull request or the push starts from.
    default: ""
  config:
    description: The settings. By default opcheck.toml, or pyproject.toml, at the repository's root.
    default: ""
  strict:
    description: Whether a change that asks less than its base fails the job.
    default: "false"
  install:
    description: Whether to install opcheck from this action's files. "false" if the job has it.
    default: "true"
  extras:
    description: opcheck's extras to install with it, such as "torch" or "torch,jax".
    default: ""

outputs:
  reports:
    description: A folder with gate.json, gate.md, gate.html, junit.xml and gate.sarif.
    value: ${{ steps.gate.outputs.reports }}

# No expression stands inside `run`: the author of a pull request chooses its title, body and branch
# name. Values arrive as variables, and opcheck reads the body from the event's file.
runs:
  using: composite
  steps:
    - name: Install opcheck
      if: inputs.install == 'true'
      shell: bash
      env:
        EXTRAS: ${{ inputs.extras }}
      run: python -m pip install --quiet "${GITHUB_ACTION_PATH}[html${EXTRAS:+,$EXTRAS}]"

    - name: Run the gate
      id: gate
      shell: bash
      env:
        BASE: ${{ inputs.base }}
        CONFIG: ${{ inputs.config }}
        STRICT: ${{ inputs.strict == 'true' && '--strict' || '' }}
        EVENT_BASE: ${{ github.event.merge_group.base_sha || github.event.before }}
        DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
      run: |
        base=${BASE:-${GITHUB_BASE_REF:+origin/$GITHUB_BASE_REF}}
        # The first push of a branch starts from all zeros. After a force push, the start is on no
        # branch, so the clone lacks it.
        if [ -z "$base" ] && [ -n "${EVENT_BASE//0/}" ]; then
          if git cat-file -e "$EVENT_BASE^{commit}" 2>/dev/null ||
            GIT_TERMINAL_PROMPT=0 git fetch --quiet --no-tags origin "$EVENT_BASE" 2>/dev/null; then
            base=$EVENT_BASE
          fi
        fi
        # The default branch is no base for itself: nothing would seem changed.
        if [ -z "$base" ] && [ "$GITHUB_REF" != "refs/heads/$DEFAULT_BRANCH" ]; then
          base=${DEFAULT_BRANCH:+origin/$DEFAULT_BRANCH}
        fi
        if [ -z "$base" ]; then
          echo "::error::This event names no commit that the clone can get. Set the input 'base'."
          exit 2
        fi
        reports=$(mktemp -d "$RUNNER_TEMP/opcheck.XXXXXX")
        echo "reports=$reports" >>"$GITHUB_OUTPUT"
        saved=$reports/gate.json

        # What a kernel or its build prints must not be read as a workflow command.
        pause=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
        echo "::stop-commands::$pause"
        status=0
        opcheck gate --base="$base" ${CONFIG:+--config="$CONFIG"} ${STRICT:+"$STRICT"} \
          --format json --output "$saved" 2>&1 || status=$?
        # `opcheck report` repeats the gate's exit status, which is kept above.
        if [ -f "$saved" ]; then
          opcheck report "$saved" 2>&1 || true
          for pair in markdown:gate.md html:gate.html junit:junit.xml sarif:gate.sarif; do
            opcheck report "$saved" --format "${pair%:*}" --output "$reports/${pair#*:}" 2>&1 || true
          done
        fi
        echo "::$pause::"

        if [ -f "$reports/gate.md" ]; then
          cat "$reports/gate.md" >>"$GITHUB_STEP_SUMMARY"
          opcheck report "$saved" --format github || true
        fi
        exit "$status"
