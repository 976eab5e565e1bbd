name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  gate:
    uses: ./.github/workflows/nightly.yml

  release:
    needs: gate
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          pattern: "{binary,packages,report}"
      - run: tar -xzf binary/crashgate-x86_64-linux.tar.gz
      - name: The tag is the version that was packaged
        run: test -f "packages/crashgate-${GITHUB_REF_NAME#v}.tgz"
      - run: >-
          ./crashgate report require report/report.json --commit "$GITHUB_SHA"
          --profile nightly --evidence soak,fuzz,mutants,kernel
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: >-
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes
          binary/*.tar.gz packages/* report/REPORT.md report/report.json report/report.html

  # Both registries trust this workflow by its identity. npm does so only for a package that exists, so the first
  # release needs the secret NPM_TOKEN, which can be deleted afterwards.
  npm:
    needs: release
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      id-token: write
    steps:
      - uses: actions/setup-node@v6
        with:
          node-version: 24
      - uses: actions/download-artifact@v7
        with:
          name: packages
      - env:
          NPM_TOKEN: ${{ secrets.NPM_TOKEN }}
        run: |
          if [ -n "$NPM_TOKEN" ]; then
            registry=$(npm config get registry)
            npm config set "${registry#https:}:_authToken" "$NPM_TOKEN"
          fi
          npm publish ./crashgate-*.tgz

  pypi:
    needs: release
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: packages
          path: dist
      - run: rm dist/*.tgz
      - uses: pypa/gh-action-pypi-publish@release/v1
