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
      - uses: helm/kind-action@v1
        with:
          install_only: true
      - run: rustup update stable
      - run: tests/soak/kind/run --duration "$DURATION" --seed "$SEED" --report soak-report
        env:
          DURATION: ${{ inputs.duration || '2h' }}
          SEED: ${{ inputs.seed || github.run_number }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: soak-report
          path: soak-report
