version: 2
updates:
  - package-ecosystem: cargo
    directory: /
    schedule: {interval: weekly}
    # A bad release is usually withdrawn within days.
    cooldown: {default-days: 7}
    groups:
      # Each kube release needs one k8s-openapi release.
      kubernetes: {patterns: [kube, kube-*, k8s-openapi]}
      compatible: {update-types: [minor, patch]}
  - package-ecosystem: github-actions
    directory: /
    schedule: {interval: weekly}
    cooldown: {default-days: 7}
    groups:
      actions: {patterns: ["*"]}
