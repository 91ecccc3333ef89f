# Two stages. Each step's name is also its GitHub environment.
service: shop
image: ghcr.io/acme/shop:{sha}
defaults:
  apply: image
  auto_rollback: true
  targets:
    - {namespace: shop, workloads: [deployment/web]}
pipeline:
  - step: staging
  - parallel:
      - step: prod.eu
      - step: prod.us
