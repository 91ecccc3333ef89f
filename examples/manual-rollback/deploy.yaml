# The same file that deploys: a rollback takes its image and targets from it.
service: shop
image: ghcr.io/acme/shop:{sha}
defaults:
  apply: image
  auto_rollback: true
pipeline:
  - step: staging
    targets:
      - {context: staging, namespace: shop, workloads: [deployment/web]}
  - step: prod
    targets:
      - {context: prod, namespace: shop, workloads: [deployment/web]}
