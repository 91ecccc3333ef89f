# The workflow supplies {pr}. A preview needs no history, so it makes no tags.
service: shop
image: ghcr.io/acme/shop:{sha}
pipeline:
  - step: pr-{pr}
    mark: false
    timeout: 10m
    github_deployment: true
    environment_url: https://pr-{pr}.preview.example.com
    targets:
      - namespace: shop-pr-{pr}
        selector: app.kubernetes.io/instance=shop
