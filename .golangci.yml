version: "2"

run:
  allow-serial-runners: true
  build-tags: [slow]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - forbidigo
    - gocheckcompilerdirectives
    - gocritic
    - godox
    - intrange
    - makezero
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - predeclared
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        # The rules do no I/O, log nothing and share no memory.
        state:
          files: ["**/state/*.go", "!$test"]
          list-mode: strict
          allow: [cmp, crypto/sha256, encoding/json, fmt, iter, maps, math, regexp, slices, strings, time]
        internal:
          files: ["**/internal/**", "!$test"]
          deny:
            - pkg: github.com/cri-ledger/cri-ledger/shim
              desc: shim wires these packages together, and none knows of it
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^(time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)|fmt\.(F?[Pp]rint|F?[Ss]can).*|print|println)$
          msg: package state reads no clock and does no I/O
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling
    rules:
      - linters: [forbidigo]
        path-except: ^state/
      - linters: [forbidigo]
        path: _test\.go$

formatters:
  enable:
    - gofmt
    - goimports

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
