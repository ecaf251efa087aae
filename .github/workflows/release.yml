# Builds the three installers, installs each, and runs it. The repository's variable TORCH_CPU_INDEX is the address of
# PyTorch's index of CPU builds.
name: Release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-22.04, windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    env:
      PIP_EXTRA_INDEX_URL: ${{ vars.TORCH_CPU_INDEX }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - if: runner.os == 'Linux'
        run: sh scripts/system-libraries.sh && sudo apt-get install -y libwayland-cursor0 libwayland-egl1
      - if: runner.os == 'Windows'
        run: choco install innosetup --no-progress
      - run: python installer/build.py
      - if: runner.os == 'Linux'
        run: sudo apt-get install -y ./build/dist/*.deb && python installer/smoke.py weighbridge
      - if: runner.os == 'Windows'
        shell: pwsh
        run: |
          Start-Process -Wait (Get-Item build/dist/*.exe) "/VERYSILENT /DIR=$env:RUNNER_TEMP\app"
          python installer/smoke.py "$env:RUNNER_TEMP\app\weighbridge.exe"
      - if: runner.os == 'macOS'
        run: |
          hdiutil attach -mountpoint "$RUNNER_TEMP/image" build/dist/*.dmg
          python installer/smoke.py "$RUNNER_TEMP/image/Weighbridge.app/Contents/MacOS/weighbridge"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}
          path: build/dist/*

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" ./* --draft --generate-notes --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
