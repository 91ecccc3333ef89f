# Each stage of deploy.yaml is a matrix of jobs. The commit's image is already pushed.
# Give the prod environments required reviewers, and each environment its own KUBECONFIG secret.
name: Deploy
on:
  push:
    branches: [main]
permissions: {}
jobs:
  plan:
    runs-on: ubuntu-latest
    permissions:
      contents: read
    outputs:
      plan: ${{ steps.plan.outputs.result }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - id: plan
        uses: org/mfd-action@v1
        with:
          command: plan

  staging:
    needs: plan
    strategy:
      fail-fast: false # a failure in one step must not cancel another
      matrix: ${{ fromJSON(needs.plan.outputs.plan).stages[0].matrix }}
    runs-on: ubuntu-latest
    environment: ${{ matrix.environment }}
    permissions:
      contents: write # the deploy tags
      checks: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: org/mfd-action@v1
        with:
          step: ${{ matrix.step }}
          github-deployment: false # the job's environment records one
          kubeconfig: ${{ secrets.KUBECONFIG }}

  prod:
    needs: [plan, staging]
    strategy:
      fail-fast: false # a failure in one step must not cancel another
      matrix: ${{ fromJSON(needs.plan.outputs.plan).stages[1].matrix }}
    runs-on: ubuntu-latest
    environment: ${{ matrix.environment }}
    permissions:
      contents: write # the deploy tags
      checks: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: org/mfd-action@v1
        with:
          step: ${{ matrix.step }}
          github-deployment: false # the job's environment records one
          kubeconfig: ${{ secrets.KUBECONFIG }}
