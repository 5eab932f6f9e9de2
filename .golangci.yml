version: "2"
run:
  build-tags: [e2e]
  timeout: 20m
linters:
  enable: [bodyclose, errorlint, gocritic, misspell, nilerr, nolintlint, unconvert, unparam]
  exclusions:
    rules:
      - {path: _test\.go, linters: [unparam]}
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
