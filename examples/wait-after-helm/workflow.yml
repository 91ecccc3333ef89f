# Helm installs the commit's image, which is already pushed, and returns at once. mfd gives the verdict.
name: Deploy
on:
  push:
    branches: [main]
permissions: {}
jobs:
  deploy:
    runs-on: ubuntu-latest
    concurrency: deploy # Helm takes one upgrade of a release at a time
    permissions:
      contents: read
      checks: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Write the kubeconfig where both Helm and mfd can read it
        env:
          CONTENT: ${{ secrets.KUBECONFIG }}
        run: (umask 077 && printenv CONTENT >"$RUNNER_TEMP/kubeconfig")
      - run: >-
          helm upgrade --install shop ./chart --kubeconfig "$RUNNER_TEMP/kubeconfig"
          --namespace shop --set-string "image.tag=$GITHUB_SHA"
      - uses: org/mfd-action@v1
        with:
          command: wait
          namespace: shop
          selector: app.kubernetes.io/instance=shop
          timeout: 10m
          kubeconfig: ${{ runner.temp }}/kubeconfig
