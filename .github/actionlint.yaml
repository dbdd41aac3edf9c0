paths:
  .github/workflows/accelci-reusable.yml:
    ignore:
      # `$/.` is the action beside the workflow, at the same commit. actionlint 1.7 predates it.
      - 'specifying action "\$/\." in invalid format'
