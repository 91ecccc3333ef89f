service: shop
image: ghcr.io/acme/shop:{sha}
defaults: {apply: image, auto_rollback: true}
pipeline:
  - step: prod
    targets: [{namespace: shop, workloads: [deployment/web]}]
