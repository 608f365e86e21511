name: nofluke
description: Run non-deterministic evals against shared history, and tell a real failure from a fluke.

inputs:
  path:
    description: The folder of the suite, or of several suites. With a checkout's `path`, it starts with that.
    default: .
  setup:
    description: Commands that install what the evals need, run in the repository's root. They are retried.
    default: ""
  command:
    description: What to run instead of `nofluke run PATH`, such as `pytest --nofluke`.
    default: ""
  upload:
    description: Whether to upload the HTML report and the run folders, which hold model outputs.
    default: "true"
  comment:
    description: Comment on a pull request once there is something to tell ("true"), "always" or never ("false").
    default: "true"
  token:
    description: The token for the comment. No other step gets it.
    default: ${{ github.token }}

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

    # Every later step starts in the repository with one NOFLUKE_HOME, so all use the same history.
    - name: Find the repository
      id: find
      shell: bash
      env:
        FOLDER: ${{ inputs.path }}
      run: |
        home=${NOFLUKE_HOME:-}
        case $home in "" | /* | ?:*) ;; *) home=$PWD/$home ;; esac
        if [ ! -e .git ] && [ -d "$FOLDER" ]; then
          suite=$(cd -- "$FOLDER" && pwd)
          root=$suite
          until [ -e "$root/.git" ] || [ "$root" = / ]; do root=$(dirname "$root"); done
          if [ "$root" != / ]; then
            cd "$root"
            FOLDER=.${suite#"$root"}
          fi
        fi
        enter=$(printf 'cd %q; FOLDER=%q; export NOFLUKE_HOME=%q' "$PWD" "$FOLDER" "${home:-$PWD/.nofluke}")
        # In a container the checkout belongs to another user, so git must be told to trust it.
        # Older versions of git read safe.directory only from a file.
        if [[ $(git rev-parse --git-dir 2>&1) == *safe.directory* ]]; then
          trust=$(mktemp "$RUNNER_TEMP/nofluke-git.XXXXXX")
          git config --file "$trust" include.path "${GIT_CONFIG_SYSTEM:-/etc/gitconfig}"
          git config --file "$trust" safe.directory "$(pwd -P)"
          enter+=$(printf ' GIT_CONFIG_SYSTEM=%q' "$trust")
        fi
        echo "enter=$enter" >> "$GITHUB_OUTPUT"

    - name: Set up, with retries
      if: inputs.setup != ''
      shell: bash
      env:
        ENTER: ${{ steps.find.outputs.enter }}
        SETUP: ${{ inputs.setup }}
      run: |
        eval "$ENTER"
        nofluke exec --setup -- bash -eo pipefail -c "$SETUP"

    # A Python target runs in nofluke's process, so nofluke must be where the project's packages are.
    - name: Join the environment of uv or Poetry
      id: join
      shell: bash
      env:
        ENTER: ${{ steps.find.outputs.enter }}
        FOLDER: ${{ inputs.path }}
        SOURCE: ${{ github.action_path }}
      run: |
        eval "$ENTER"
        for project in "$FOLDER" .; do
          environment=
          if [ -f "$project/uv.lock" ]; then
            environment=$project/.venv
          elif [ -f "$project/poetry.lock" ] && command -v poetry > /dev/null; then
            environment=$(cd -- "$project" && poetry env info --path) || continue
          fi
          programs=bin suffix=
          [ ! -d "$environment/Scripts" ] || programs=Scripts suffix=.exe # as on Windows
          if [ -f "$environment/pyvenv.cfg" ] && [ -x "$environment/$programs/python$suffix" ]; then
            bin=$(cd -- "$environment/$programs" && pwd)
            if [ ! -x "$bin/nofluke$suffix" ]; then
              python -m pip --python "$bin/python$suffix" install --quiet --disable-pip-version-check "$SOURCE"
            fi
            echo "bin=$bin" >> "$GITHUB_OUTPUT"
            break
          fi
        done

    - name: Pull history
      id: pull
      shell: bash
      env:
        ENTER: ${{ steps.find.outputs.enter }}
        FOLDER: ${{ inputs.path }}
      run: |
        eval "$ENTER"
        nofluke history pull "$FOLDER"

    # Each job, suite and command has caches of its own. The workflow's name is left out, so that
    # a weekly job of the same name renews them.
    - name: Name the cache of recordings
      id: cache
      shell: bash
      env:
        ENTER: ${{ steps.find.outputs.enter }}
        FOLDER: ${{ inputs.path }}
        COMMAND: ${{ inputs.command }}
        MATRIX: ${{ toJSON(matrix) }}
      run: |
        workspace=$PWD
        eval "$ENTER"
        git grep --quiet '^[^#]*replay' -- '*.toml' || [[ $COMMAND == *replay* ]] || exit 0
        # The cache would otherwise make this folder, and git would not be told to ignore it.
        [ -d "$NOFLUKE_HOME" ] || { mkdir -p "$NOFLUKE_HOME" && echo '*' > "$NOFLUKE_HOME/.gitignore"; }
        digest() { printf '%s\0' "$@" | git hash-object --stdin | cut -c -16; }
        job=nofluke-replay-$(digest "$GITHUB_JOB" "$MATRIX" "$FOLDER" "$COMMAND")-
        {
          # A cache is found only under the same path, and workspaces differ between runners.
          echo "path=${NOFLUKE_HOME#"$workspace"/}/replay"
          echo "job=$job"
          echo "branch=$job$(digest "$GITHUB_REF")-"
          [ -z "$GITHUB_BASE_REF" ] || echo "target=$job$(digest "refs/heads/$GITHUB_BASE_REF")-"
        } >> "$GITHUB_OUTPUT"

    - name: Restore recordings
      if: steps.cache.outputs.path != ''
      continue-on-error: true
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.cache.outputs.path }}
        key: ${{ steps.cache.outputs.branch }}${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: |
          ${{ steps.cache.outputs.branch }}
          ${{ steps.cache.outputs.job }}

    # A pull request also needs what its target has recorded since its last push.
    - name: Set the branch's recordings aside
      if: steps.cache.outputs.target != ''
      shell: bash
      env:
        RECORDINGS: ${{ steps.cache.outputs.path }}
      run: |
        rm -rf "$RECORDINGS-of-the-branch"
        [ ! -d "$RECORDINGS" ] || mv "$RECORDINGS" "$RECORDINGS-of-the-branch"

    - name: Restore the target's recordings
      if: steps.cache.outputs.target != ''
      continue-on-error: true
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.cache.outputs.path }}
        key: ${{ steps.cache.outputs.target }}${{ github.run_id }}
        restore-keys: |
          ${{ steps.cache.outputs.target }}
          ${{ steps.cache.outputs.job }}

    - name: Run evals
      id: evals
      shell: bash
      env:
        FOLDER: ${{ inputs.path }}
        COMMAND: ${{ inputs.command }}
        ENTER: ${{ steps.find.outputs.enter }}
        BIN: ${{ steps.join.outputs.bin }}
      run: |
        eval "$ENTER"
        PATH=${BIN:+$BIN:}$PATH
        # A cancel signals only this shell. Pass the signal on, so that the run can store its failures.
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

    # Push after a cancel too, since an attempt that was going badly must still count.
    - name: Push history
      if: always() && steps.pull.outcome == 'success'
      shell: bash
      env:
        ENTER: ${{ steps.find.outputs.enter }}
        FOLDER: ${{ inputs.path }}
      run: |
        eval "$ENTER"
        nofluke history push "$FOLDER"

    # Other events may run a fork's code under the default branch's name, or a merge queue's under
    # a name that no later job reads.
    - name: Look for recordings to save
      id: recorded
      if: always() && steps.cache.outputs.path != ''
      shell: bash
      env:
        RECORDINGS: ${{ steps.cache.outputs.path }}
      run: |
        case $GITHUB_EVENT_NAME in push | pull_request | schedule | workflow_dispatch)
          [ ! -d "$RECORDINGS" ] || echo "found=true" >> "$GITHUB_OUTPUT"
        esac

    # The verdict does not rest on the remaining steps, so their failure must not fail the job.
    - name: Save recordings
      if: always() && steps.recorded.outputs.found == 'true'
      continue-on-error: true
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.cache.outputs.path }}
        key: ${{ steps.cache.outputs.branch }}${{ github.run_id }}-${{ github.run_attempt }}

    - name: Comment on the pull request
      if: always() && steps.evals.outputs.verdict != '' && inputs.comment != 'false'
      continue-on-error: true
      shell: bash
      env:
        ENTER: ${{ steps.find.outputs.enter }}
        GH_TOKEN: ${{ inputs.token }}
        WHEN: ${{ inputs.comment }}
        MATRIX: ${{ toJSON(matrix) }}
      run: |
        eval "$ENTER"
        values=$(tr -d '{}"\n' <<< "${MATRIX#null}" | tr -s ' ')
        options=(--job "$GITHUB_WORKFLOW / $GITHUB_JOB$values")
        [ "$WHEN" != always ] || options+=(--always)
        nofluke comment "${options[@]}"

    - name: Write the report
      id: report
      if: always() && steps.pull.outcome == 'success' && inputs.upload == 'true'
      continue-on-error: true
      shell: bash
      env:
        ENTER: ${{ steps.find.outputs.enter }}
      run: |
        eval "$ENTER"
        out=$(mktemp -d "$RUNNER_TEMP/nofluke.XXXXXX")
        for summary in "$NOFLUKE_HOME"/runs/*/summary.json; do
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
      continue-on-error: true
      uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6
      with:
        name: ${{ steps.report.outputs.name }}
        path: ${{ steps.report.outputs.folder }}

    - name: Link to the report
      if: always() && steps.upload.outputs.artifact-url != ''
      shell: bash
      env:
        URL: ${{ steps.upload.outputs.artifact-url }}
      run: echo "[Download the HTML report]($URL)" >> "$GITHUB_STEP_SUMMARY"
