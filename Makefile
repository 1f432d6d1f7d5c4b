# Everything here needs only Go and make, unless its comment says otherwise.

MODULE  := github.com/spotd-project/spotd
VERSION ?= $(shell git describe --tags --match 'v[0-9]*' --dirty 2>/dev/null)
LDFLAGS  = $(if $(VERSION),-ldflags '-X $(MODULE)/internal/version.version=$(VERSION)')

# The race detector needs a C compiler. Without one, Go turns cgo off by itself.
RACE = $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)

# Binaries go to PREFIX/bin if it is given, else to GOBIN if that is set.
BINDIR ?= $(if $(PREFIX),$(PREFIX)/bin,$(or $(shell go env GOBIN),$(HOME)/.local/bin))

BUF      := .tools/buf
LINTER   := .tools/golangci-lint
PLUGINS  := .tools/protoc-gen-go .tools/protoc-gen-go-grpc
NFPM     := .tools/nfpm
BASELINE := tools/baseline

.PHONY: tools build install test demo generate check-generated lint breaking baseline test-peers test-aws robustness bench package clean

build:
	go build $(LDFLAGS) -o bin/ ./cmd/...

install: build
	install -d '$(DESTDIR)$(BINDIR)'
	install -m 755 bin/spotd bin/spotcli bin/ec2sim '$(DESTDIR)$(BINDIR)'

# Some suites live through weeks of virtual time, which under the race detector
# takes minutes, and one measures memory. The others race the same code.
LONG_LIVED := $(MODULE)/internal/reconcile $(MODULE)/test/capacity $(MODULE)/test/safety $(MODULE)/test/upgrade $(MODULE)/test/memory $(MODULE)/test/realec2 $(MODULE)/test/replay $(MODULE)/test/scaling $(MODULE)/test/machines $(MODULE)/test/cost
test:
	@go test $(RACE) $(filter-out $(LONG_LIVED),$(shell go list ./...))
	@go test $(LONG_LIVED)

demo: build
	@go run ./examples/demo

generate: $(BUF) $(PLUGINS)
	$(BUF) generate
	go run ./internal/gendocs

# Fails if generating changes anything, whether or not the tree is committed.
GENERATED = find gen internal/statepb schema docs -type f -exec cksum {} + | sort
check-generated:
	@before=$$($(GENERATED)) && $(MAKE) --no-print-directory generate && [ "$$before" = "$$($(GENERATED))" ] || \
		{ echo 'Generated files were out of date. Run `make generate` and commit the result.' >&2; exit 1; }

lint: $(BUF) $(LINTER)
	go vet -tags peers,bench ./...
	$(LINTER) run ./...
	$(BUF) lint

# Holds the API to that of the last release, and the stored messages to those of their format.
breaking: $(BUF)
	$(BUF) breaking proto --against $(BASELINE)/api.binpb
	$(BUF) breaking internal/statepb --against $(BASELINE)/state.binpb

# Run at a release, and commit the result.
baseline: $(BUF)
	$(BUF) build proto --exclude-source-info -o $(BASELINE)/api.binpb
	$(BUF) build internal/statepb --exclude-source-info -o $(BASELINE)/state.binpb

# Tests against programs that others wrote, which the script installs.
test-peers:
	test/peers/install.sh
	go test -tags peers -count 1 -p 1 -timeout 30m $(sort $(dir $(shell grep -rlE '^//go:build .*peers' --include '*_test.go' ./client ./cmd ./examples ./internal ./test)))

# Costs money: it tries spotd on the AWS account whose id is ACCOUNT. See docs/simulator.md.
# Unlike `go run`, exec lets signals reach the program, which then cleans up.
test-aws: build
	go build -o .tools/test-aws ./test/aws
	exec .tools/test-aws -account '$(ACCOUNT)' $(ARGS)

robustness:
	go test ./test/robustness -count 1 -v -timeout 4h -args -kills 1000

bench:
	go run ./test/bench

package: $(NFPM)
	deploy/package/build.sh '$(VERSION)'

clean:
	rm -rf bin dist .tools/harness .tools/test-aws

tools: $(BUF) $(LINTER) $(PLUGINS)

# A tool is built when it is missing. After changing its version, delete it.
$(BUF) $(LINTER) $(PLUGINS):
	GOFLAGS= go -C tools build -o ../$@ $$(go -C tools list tool | grep '/$(@F)$$')

$(NFPM):
	GOFLAGS= go -C tools/nfpm build -o ../../$@ tool
