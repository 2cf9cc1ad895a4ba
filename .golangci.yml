version: "2"
run:
  build-tags: [soak, dist]
linters:
  default: standard
  enable: [bodyclose, errorlint, misspell, nilerr, revive, unconvert]
  settings:
    errcheck:
      # A terminal that cannot be written to cannot be told so either.
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt]
