name: crashgate check
description: Crash-test a program's writes to disk. With no `run`, it runs the checks in crashgate.toml.

inputs:
  run:
    description: The shell command to check. It runs in a private copy of the data directory.
  checks:
    description: Names from crashgate.toml, separated by spaces. The default is all of them.
  dir:
    description: The data directory to start from. It is never changed.
  setup:
    description: A command that prepares the starting files.
  read:
    description: A command whose output after any crash must be as before the program, or as after it.
  assert:
    description: A command that must exit 0 after any crash.
  options:
    description: Further options of `crashgate check`, one on each line, such as `--allow=undone`.
  working-directory:
    description: Where to run crashgate.
    default: .
  artifact:
    description: The name to upload the reports and findings under. Give each use in a workflow its own, or an empty one for no upload.
    default: crashgate

runs:
  using: composite
  steps:
    - shell: bash
      run: cargo install --locked --path "$GITHUB_ACTION_PATH" --root "$RUNNER_TEMP/crashgate"
    # Inputs go through the environment, so that the shell never reads them as code.
    - shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_RUN: ${{ inputs.run }}
        INPUT_CHECKS: ${{ inputs.checks }}
        INPUT_DIR: ${{ inputs.dir }}
        INPUT_SETUP: ${{ inputs.setup }}
        INPUT_READ: ${{ inputs.read }}
        INPUT_ASSERT: ${{ inputs.assert }}
        INPUT_OPTIONS: ${{ inputs.options }}
      run: |
        read -ra checks <<< "$INPUT_CHECKS"
        mapfile -t options < <(grep . <<< "$INPUT_OPTIONS")
        "$RUNNER_TEMP/crashgate/bin/crashgate" check "${checks[@]}" "${options[@]}" \
          --out "$RUNNER_TEMP/crashgate-out" --report "$GITHUB_STEP_SUMMARY" \
          ${INPUT_DIR:+"--dir=$INPUT_DIR"} ${INPUT_SETUP:+"--setup=$INPUT_SETUP"} \
          ${INPUT_READ:+"--read=$INPUT_READ"} ${INPUT_ASSERT:+"--assert=$INPUT_ASSERT"} \
          ${INPUT_RUN:+-- sh -c "$INPUT_RUN"} < /dev/null
    - if: ${{ !cancelled() && inputs.artifact != '' }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ runner.temp }}/crashgate-out
        overwrite: true
