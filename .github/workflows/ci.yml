name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1" # ComfyUI moves even when this repository does not

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        comfyui: [pinned, newest]
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu # a CUDA build would fill the runner's disk
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - name: Get ComfyUI's newest release
        if: matrix.comfyui == 'newest'
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          tag=$(gh release view --repo Comfy-Org/ComfyUI --json tagName --jq .tagName)
          git clone --depth 1 --branch "$tag" https://github.com/Comfy-Org/ComfyUI "$RUNNER_TEMP/ComfyUI"
          echo "COMFYUI_PATH=$RUNNER_TEMP/ComfyUI" >> "$GITHUB_ENV"
      - run: bash .ci/run

  other-systems:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    defaults:
      run:
        shell: bash
    steps:
      - run: git config --global core.autocrlf false # stored datasets are compared byte for byte
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - name: Make a dataset with no model, and one with the sandbox model
        run: |
          python run.py generate --dataset core/assets/samples --method paste --count 2 --format yolo --out output/paste
          python run.py generate --dataset core/assets/samples --checkpoint sandbox --cpu --count 2 --out output/sandbox
      - name: Run the quick tests, which need no server or browser
        run: >-
          python run.py test --numprocesses 2
          tests/core/cli tests/core/compositing tests/core/data tests/core/methods tests/core/test_api.py
          tests/test_release_0_3_0.py
