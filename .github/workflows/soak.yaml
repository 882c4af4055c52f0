name: Soak on kind

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      duration:
        description: How long to soak
        default: 2h
      seed:
        description: A seed to replay; empty for a new one

permissions:
  contents: read

jobs:
  soak:
    runs-on: ubuntu-24.04
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: soak
          create-args: kubernetes-kind=0.31.0 kubernetes-client=1.34.3 prometheus
      - run: rustup update stable
      - run: cargo kind --duration "$DURATION" --seed "$SEED" --report soak-report
        # A login shell has the environment's programs.
        shell: bash -el {0}
        env:
          DURATION: ${{ inputs.duration || '2h' }}
          SEED: ${{ inputs.seed || github.run_number }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: soak-report
          path: soak-report
