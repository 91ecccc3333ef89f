# Each pull request gets a namespace, which goes when it closes.
# The head commit's image is already pushed. Forks get no secrets, and so no preview.
name: Preview
on:
  pull_request:
    types: [opened, synchronize, reopened, closed]
permissions: {}
concurrency: preview-${{ github.event.number }}
jobs:
  preview:
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    permissions:
      contents: read
      checks: write
      deployments: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - if: github.event.action != 'closed'
        uses: org/mfd-action@v1
        with:
          var: pr=${{ github.event.number }}
          kubeconfig: ${{ secrets.KUBECONFIG }}
      - if: github.event.action == 'closed'
        uses: org/mfd-action@v1
        with:
          command: remove
          step: pr-${{ github.event.number }}
          var: pr=${{ github.event.number }}
          kubeconfig: ${{ secrets.KUBECONFIG }}
