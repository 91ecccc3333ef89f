# Helm installs each pull request in its own namespace. mfd waits for it, and links the preview from the pull request.
# The head commit's image is already pushed. Forks get no secrets, and so no preview.
name: Preview
on:
  pull_request:
    types: [opened, synchronize, reopened, closed]
permissions: {}
concurrency: preview-${{ github.event.number }}
env:
  NAMESPACE: shop-pr-${{ github.event.number }}
jobs:
  preview:
    if: github.event.action != 'closed' && github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    permissions:
      contents: read
      checks: write
      deployments: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Write the kubeconfig where both Helm and mfd can read it
        env:
          CONTENT: ${{ secrets.KUBECONFIG }}
        run: (umask 077 && printenv CONTENT >"$RUNNER_TEMP/kubeconfig")
      - env:
          COMMIT: ${{ github.event.pull_request.head.sha }}
        run: >-
          helm upgrade --install shop ./chart --kubeconfig "$RUNNER_TEMP/kubeconfig"
          --namespace "$NAMESPACE" --create-namespace --set-string "image.tag=$COMMIT"
      - uses: org/mfd-action@v1
        with:
          var: pr=${{ github.event.number }}
          kubeconfig: ${{ runner.temp }}/kubeconfig

  remove:
    if: github.event.action == 'closed' && github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    steps:
      - env:
          CONTENT: ${{ secrets.KUBECONFIG }}
        run: |
          (umask 077 && printenv CONTENT >"$RUNNER_TEMP/kubeconfig")
          kubectl --kubeconfig "$RUNNER_TEMP/kubeconfig" delete namespace "$NAMESPACE" --ignore-not-found
