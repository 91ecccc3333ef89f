# Builds the image in a pod, from the PodTemplate in builder.yaml: the source goes in on stdin, and the image comes out in
# the registry. No Docker socket is used. The new image then migrates the database, and is deployed.
name: Deploy
on:
  push:
    branches: [main]
permissions: {}
jobs:
  deploy:
    runs-on: ubuntu-latest
    concurrency: deploy # one migration at a time
    permissions:
      contents: write # the deploy tags
      checks: write
      deployments: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: git archive --output source.tar.gz HEAD
      - name: Build
        uses: org/mfd-action@v1
        with:
          command: run
          namespace: builds
          template: podtemplate/builder
          stdin: source.tar.gz
          env: IMAGE=ghcr.io/acme/shop:${{ github.sha }}
          timeout: 20m
          kubeconfig: ${{ secrets.KUBECONFIG }}
      - name: Migrate
        uses: org/mfd-action@v1
        with:
          command: run
          namespace: shop
          template: deployment/web
          image: ghcr.io/acme/shop:${{ github.sha }}
          script: bin/migrate
          kubeconfig: ${{ secrets.KUBECONFIG }}
      - name: Deploy
        uses: org/mfd-action@v1
        with:
          kubeconfig: ${{ secrets.KUBECONFIG }}
