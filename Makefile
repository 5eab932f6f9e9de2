SHELL = bash -o pipefail
VERSION ?= dev
ARCH ?= amd64
TAG ?= localhost/meshwait:$(VERSION)

# One set of flags for building, vetting and linting, so that they share one build cache.
export CGO_ENABLED = 0
export GOFLAGS := $(GOFLAGS) -trimpath
BUILD = go build -ldflags '-s -w -X github.com/meshwait/meshwait/internal/cli.version=$(VERSION)'
# Argo's executor library takes minutes to compile. The end-to-end tests cover the packages that link it.
TESTED = $(shell go list ./... | grep -v -e upstream -e /images/)

.PHONY: demo test lint build linux image rootfs e2e parity bench chaos

demo:
	@go run ./test/demo

test:
	CGO_ENABLED=1 go test -race -parallel 4 $(TESTED)

lint:
	@unformatted=$$(gofmt -l .); [ -z "$$unformatted" ] || { echo "gofmt would change: $$unformatted"; exit 1; }
	go vet -tags e2e ./...
	golangci-lint run

build:
	$(BUILD) -o bin/ ./cmd/...

linux:
	GOOS=linux GOARCH=$(ARCH) $(BUILD) -o dist/linux-$(ARCH)/ ./cmd/...

image: linux
	go run ./images/build -bin dist/linux-$(ARCH) -arch $(ARCH) -tag $(TAG) -out dist/meshwait-$(ARCH).tar

rootfs: linux
	go run ./images/build -bin dist/linux-$(ARCH) -rootfs -out dist/rootfs-$(ARCH).tar

e2e: image
	test/cluster/run.sh $(ARGS)

parity: image
	test/cluster/run.sh -test.run Parity -parity.full -test.parallel 5 $(ARGS)

bench: image
	test/cluster/bench-tools.sh
	test/cluster/run.sh -test.run '^$$' -test.bench Executors -test.benchtime 1x -test.v=false $(ARGS)
	[ -n "$(ARGS)" ] || cp dist/performance.svg docs/

chaos:
	go test ./test/process -run Chaos -v -parallel 16 -timeout 2h -chaos.steps 1000 $(ARGS) | grep -v -e '^=== ' -e '--- PASS: TestChaos/'
