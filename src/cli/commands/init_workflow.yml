name: Deploy
on:
  push:
    branches: [main]
permissions: {}
jobs:
  deploy:
    runs-on: ubuntu-latest
    permissions:
      contents: write # the deploy tags
      checks: write
      deployments: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # Build and push the image for ${{ github.sha }} here.
      - uses: org/mfd-action@v1
        with:
          config: CONFIG_PATH
          kubeconfig: ${{ secrets.KUBECONFIG }}
