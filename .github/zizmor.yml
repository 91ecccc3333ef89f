rules:
  unpinned-uses:
    config:
      # The examples must name a tag for their readers, and Dependabot keeps the workflows' tags current.
      policies:
        "*": ref-pin
