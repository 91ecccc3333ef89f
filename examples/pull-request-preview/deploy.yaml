# The workflow supplies {pr}. A preview needs no history, so it makes no tags.
service: shop
image: ghcr.io/acme/shop:{sha}
pipeline:
  - step: pr-{pr}
    mark: false
    apply: helm
    helm:
      chart: ./chart
      set: {image.tag: "{image_tag}", ingress.host: "pr-{pr}.preview.example.com"}
    create_namespace: true
    prune_also: [namespace, pvc]
    environment_url: https://pr-{pr}.preview.example.com
    targets: [{namespace: "shop-pr-{pr}"}]
