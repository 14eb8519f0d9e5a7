name: opcheck

on:
  pull_request:
    # With "edited", a corrected description is checked again.
    types: [opened, edited, reopened, synchronize]

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # The gate needs the merge base.
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - id: gate
        uses: OWNER/opcheck@main # The repository that you have opcheck from.
      - if: ${{ !cancelled() && steps.gate.outputs.reports }}
        uses: actions/upload-artifact@v4
        with:
          name: opcheck
          path: ${{ steps.gate.outputs.reports }}
