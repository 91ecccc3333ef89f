# Rolls a group back from the Actions tab. A hold stays until somebody runs `mfd unhold -l GROUP`.
# To go back across a change of workflow files, add app-id and app-key: see docs/github.md.
name: Roll back
on:
  workflow_dispatch:
    inputs:
      group:
        description: The deploy group
        type: choice
        options: [staging, prod]
      commit:
        description: The commit to go back to; empty for the last good one before the marked one
        type: string
      hold:
        description: Refuse new deploys afterwards
        type: boolean
        default: true
permissions: {}
jobs:
  rollback:
    runs-on: ubuntu-latest
    permissions:
      contents: write # the deploy tags
      checks: write
      deployments: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: org/mfd-action@v1
        with:
          command: rollback
          deploy-group: ${{ inputs.group }}
          commit: ${{ inputs.commit }}
          previous: ${{ inputs.commit == '' }}
          hold: ${{ inputs.hold }}
          kubeconfig: ${{ secrets.KUBECONFIG }}
