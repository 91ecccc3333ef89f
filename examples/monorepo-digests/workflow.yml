# Builds each service, and deploys it by digest. The mark keeps the digest, so a rollback gets the same bytes.
name: Deploy
on:
  push:
    branches: [main]
permissions: {}
jobs:
  deploy:
    strategy:
      fail-fast: false # a failure in one service must not cancel another
      matrix:
        service: [shop, billing]
    runs-on: ubuntu-latest
    permissions:
      contents: write # the deploy tags
      checks: write
      deployments: write
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - uses: docker/setup-buildx-action@v3
      - id: build
        uses: docker/build-push-action@v6
        with:
          context: services/${{ matrix.service }}
          tags: ghcr.io/acme/${{ matrix.service }}:${{ github.sha }}
          push: true
      - uses: org/mfd-action@v1
        with:
          service: ${{ matrix.service }}
          digest: ${{ steps.build.outputs.digest }}
          kubeconfig: ${{ secrets.KUBECONFIG }}
