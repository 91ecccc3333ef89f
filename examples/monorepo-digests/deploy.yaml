# One file for every service: the workflow supplies {service} and {digest}.
tag_prefix: deploy/{service}/
image: ghcr.io/acme/{service}:{sha}@{digest}
defaults:
  apply: image
  auto_rollback: true
  verify_image_exists: true
  environment: "{service}-{step}"
  targets:
    - {context: "{step}", namespace: "{service}", workloads: ["deployment/{service}"]}
pipeline:
  - step: staging
  - step: prod
