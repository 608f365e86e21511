name: nofluke
description: Run non-deterministic evals against shared history, and tell a real failure from a fluke.

inputs:
  path:
    description: The folder of the suite, or of several suites. Its configuration has [history].
    default: .
  setup:
    description: Commands that install what the evals need. They are retried; the evals never are.
    default: ""
  command:
    description: What to run instead of `nofluke run PATH`, such as `pytest --nofluke`.
    default: ""
  upload:
    description: Whether to upload the HTML report and the run folders, which hold model outputs.
    default: "true"

outputs:
  verdict:
    description: pass, fail or untrusted. Empty where the command gave no verdict.
    value: ${{ steps.evals.outputs.verdict }}
  pass_rate:
    description: The active cases' pass rate, from 0 to 1. Empty where it is unknown.
    value: ${{ steps.evals.outputs.pass_rate }}
  run_id:
    description: The run's id, or for several suites their ids with spaces between them.
    value: ${{ steps.evals.outputs.run_id }}

runs:
  using: composite
  steps:
    - name: Install nofluke
      shell: bash
      env:
        SOURCE: ${{ github.action_path }}
      run: python -m pip install --quiet --disable-pip-version-check "$SOURCE"

    - name: Set up, with retries
      if: inputs.setup != ''
      shell: bash
      env:
        SETUP: ${{ inputs.setup }}
      run: nofluke exec --setup -- bash -eo pipefail -c "$SETUP"

    - name: Pull history
      id: pull
      shell: bash
      env:
        FOLDER: ${{ inputs.path }}
      run: nofluke history pull "$FOLDER"

    - name: Run evals
      id: evals
      shell: bash
      env:
        FOLDER: ${{ inputs.path }}
        COMMAND: ${{ inputs.command }}
      run: |
        # A command that changes folder must still use the history that is pulled and pushed.
        export NOFLUKE_HOME="${NOFLUKE_HOME:-$PWD/.nofluke}"
        # A cancel signals this shell alone. Passed on, it lets the run store its failures.
        set -m
        bash -eo pipefail -c "${COMMAND:-nofluke run \"\$FOLDER\"}" &
        set +m
        trap 'kill -INT -- "-$!"; wait "$!"; exit 130' INT
        trap 'kill -TERM -- "-$!"; wait "$!"; exit 143' TERM
        wait "$!"

    - name: Hold the job to the verdict
      if: steps.evals.outputs.verdict != '' && steps.evals.outputs.verdict != 'pass'
      shell: bash
      env:
        VERDICT: ${{ steps.evals.outputs.verdict }}
      run: |
        echo "::error title=nofluke::The command exited 0, but its verdict was $VERDICT."
        exit 1

    # Also after a cancel: an attempt that was going badly must still count.
    - name: Push history
      if: always() && steps.pull.outcome == 'success'
      shell: bash
      env:
        FOLDER: ${{ inputs.path }}
      run: nofluke history push "$FOLDER"

    - name: Write the report
      id: report
      if: always() && steps.pull.outcome == 'success' && inputs.upload == 'true'
      shell: bash
      run: |
        out=$(mktemp -d "$RUNNER_TEMP/nofluke.XXXXXX")
        for summary in "${NOFLUKE_HOME:-.nofluke}"/runs/*/summary.json; do
          folder=${summary%/*}
          if [ -f "$summary" ] && [ ! -e "$folder/pulled" ]; then
            id=${folder##*/}
            cp -R "$folder" "$out/$id"
            # A run made with --out has only its summary here.
            if [ -f "$folder/location" ]; then
              for journal in "$(cat "$folder/location")"/{trials,evidence,side_effects}.jsonl; do
                [ ! -f "$journal" ] || cp "$journal" "$out/$id"
              done
            fi
            nofluke report "$folder" --html "$out/$id.html"
          fi
        done
        if [ -n "${id:-}" ]; then
          # The run's id keeps the names of a matrix's artifacts apart.
          echo "name=nofluke-attempt-$GITHUB_RUN_ATTEMPT-$id" >> "$GITHUB_OUTPUT"
          echo "folder=$out" >> "$GITHUB_OUTPUT"
        fi

    - name: Upload the report
      id: upload
      if: always() && steps.report.outputs.name != ''
      uses: actions/upload-artifact@v6
      with:
        name: ${{ steps.report.outputs.name }}
        path: ${{ steps.report.outputs.folder }}

    - name: Link to the report
      if: always() && steps.upload.outputs.artifact-url != ''
      shell: bash
      env:
        URL: ${{ steps.upload.outputs.artifact-url }}
      run: echo "[Download the HTML report]($URL)" >> "$GITHUB_STEP_SUMMARY"
