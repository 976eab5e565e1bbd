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
  baseline:
    description: An earlier report.json. Only findings that it lacks fail the step.
  options:
    description: Further options of `crashgate check`, such as `--faults --allow undone`.
  working-directory:
    description: Where to run crashgate.
    default: .
  artifact:
    description: The name to upload the reports and findings under. Give each use in a workflow its own, or an empty one for no upload.
    default: crashgate
  binary:
    description: The path of a crashgate binary to use, in place of the release's or a build.

outputs:
  verdict:
    description: pass, fail or incomplete.
    value: ${{ steps.check.outputs.verdict }}
  findings:
    description: How many findings the baseline lacks.
    value: ${{ steps.check.outputs.findings }}
  out:
    description: The folder of report.json, junit.xml, findings.sarif and the findings.
    value: ${{ steps.check.outputs.out }}

runs:
  using: composite
  steps:
    - id: locate
      shell: bash
      env:
        INPUT_BINARY: ${{ inputs.binary }}
        ACTION_REF: ${{ github.action_ref }}
        ACTION_REPOSITORY: ${{ github.action_repository }}
      run: '"$GITHUB_ACTION_PATH/packaging/action/install" locate'
    - id: cache
      if: ${{ steps.locate.outputs.cache-key != '' }}
      uses: actions/cache/restore@v5
      with:
        path: ${{ steps.locate.outputs.binary }}
        key: ${{ steps.locate.outputs.cache-key }}
    - id: build
      if: ${{ steps.locate.outputs.cache-key != '' && steps.cache.outputs.cache-hit != 'true' }}
      shell: bash
      run: '"$GITHUB_ACTION_PATH/packaging/action/install" build'
    # Saved now, since a job that a finding fails would save nothing at its end.
    - if: ${{ steps.build.outcome == 'success' }}
      uses: actions/cache/save@v5
      with:
        path: ${{ steps.locate.outputs.binary }}
        key: ${{ steps.locate.outputs.cache-key }}
    - id: check
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        CRASHGATE: ${{ steps.locate.outputs.binary }}
        INPUT_RUN: ${{ inputs.run }}
        INPUT_CHECKS: ${{ inputs.checks }}
        INPUT_DIR: ${{ inputs.dir }}
        INPUT_SETUP: ${{ inputs.setup }}
        INPUT_READ: ${{ inputs.read }}
        INPUT_ASSERT: ${{ inputs.assert }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_OPTIONS: ${{ inputs.options }}
      run: '"$GITHUB_ACTION_PATH/packaging/action/check"'
    # The three trees are left out: an upload follows their links and refuses some of their names.
    # `crashgate replay` makes them again from the rest.
    - if: ${{ !cancelled() && inputs.artifact != '' && steps.check.outputs.out != '' }}
      uses: actions/upload-artifact@v6
      with:
        name: ${{ inputs.artifact }}
        path: |
          ${{ steps.check.outputs.out }}/*.*
          ${{ steps.check.outputs.out }}/findings/*/*.json
          ${{ steps.check.outputs.out }}/findings/*/contents
        overwrite: true
