# Argo CD deploys an image that is tagged with the commit. This job passes once that version is serving.
name: Verify
on:
  push:
    branches: [main]
permissions: {}
jobs:
  verify:
    runs-on: ubuntu-latest
    permissions:
      checks: write
    steps:
      - uses: org/mfd-action@v1
        with:
          command: wait
          namespace: shop
          selector: app.kubernetes.io/instance=shop
          arrival-timeout: 15m # the image's build, and Argo CD's next sync
          kubeconfig: ${{ secrets.KUBECONFIG }}
      - name: Smoke test
        run: curl --fail https://shop.example.com/health
