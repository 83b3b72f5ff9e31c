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
          python-version: "3.12"
      - name: Get ComfyUI's newest release
        if: matrix.comfyui == 'newest'
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          tag=$(gh release view --repo Comfy-Org/ComfyUI --json tagName --jq .tagName)
          git clone --depth 1 --branch "$tag" https://github.com/Comfy-Org/ComfyUI "$RUNNER_TEMP/ComfyUI"
          echo "COMFYUI_PATH=$RUNNER_TEMP/ComfyUI" >> "$GITHUB_ENV"
      - run: bash .ci/run
