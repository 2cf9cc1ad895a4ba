version: "2"
run:
  build-tags: [soak, dist, machines]
linters:
  default: standard
  enable: [bodyclose, errorlint, misspell, nilerr, revive, unconvert]
  settings:
    errcheck:
      # A terminal that cannot be written to cannot be told so either.
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
  exclusions:
    rules:
      - {linters: [staticcheck], text: "SA1019: .*(KMSv1|v1beta1)"} # deprecated, and still in use
      - {linters: [misspell], path: _test\.go, source: '"'} # tests type names wrong on purpose
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt]
