TOOLS := $(or $(KEYTURN_TOOLS),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/keyturn)/bin
FUZZTIME ?= 2m

.PHONY: build run demo tools test test-race test-plain lint soak bench fuzz dist test-dist test-machines docs clean

build: ## bin/keyturn, static like the release
	CGO_ENABLED=0 go build -o bin/ ./cmd/keyturn

run: build ## the daemon, on a throwaway config with the development KMS plugin
	CGO_ENABLED=0 go build -o bin/ ./examples/kms-plugin
	@examples/run.sh bin

demo: build tools ## a destructive edit and a rotation, on a real API server
	KEYTURN_BINARY=$(CURDIR)/bin/keyturn go run ./test/demo

tools: ## the servers that the tests run
	test/fetch-tools.sh

# Vetting is left to lint: here it would analyse every dependency a second time.
GO_TEST := go test -vet=off -timeout 60m
# A simulation has one thread for each schedule, and the example would have all of
# k8s.io/apiserver compiled once more.
NO_RACE := ./test/simulation ./examples/embed

test: tools ## every test
	@$(MAKE) --no-print-directory --jobs=2 --keep-going test-race test-plain

# Much of an end-to-end test's time goes on waiting, so more run at once than there
# are cores, tests and packages alike, and the longest package starts first.
test-race:
	go build -race -o bin/race/ ./cmd/keyturn
	KEYTURN_BINARY=$(CURDIR)/bin/race/keyturn GORACE="halt_on_error=1 atexit_sleep_ms=0" \
		$(GO_TEST) -race -parallel 5 -p $$(($$(nproc) + 1)) ./test/e2e $$(go list ./... | grep -vxF "$$(go list $(NO_RACE))")

# The simulations wait for nothing, so they take the CPU that the others leave.
test-plain:
	$(GO_TEST) ./examples/embed
	nice -n 19 $(GO_TEST) ./test/simulation
	nice -n 19 $(GO_TEST) ./internal/daemon/share -run TestSimulation -seeds 400

lint: ## gofmt, go vet and golangci-lint, on the tests too
	test/fetch-tools.sh golangci-lint
	@unformatted=$$(gofmt -l .); [ -z "$$unformatted" ] || { echo "not gofmt-clean: $$unformatted"; exit 1; }
	go build ./...
	go vet -tags soak,dist,machines ./...
	$(TOOLS)/golangci-lint run

soak: build tools ## the slow HA scenarios, then a campaign of faults (KEYTURN_SOAK_DURATION, KEYTURN_SOAK_SEED)
	test/fetch-tools.sh etcd-old postgres
	KEYTURN_BINARY=$(CURDIR)/bin/keyturn go test -tags soak -p 1 -parallel 4 -count 1 -timeout 0 -v ./test/ha ./test/kine ./test/kms ./test/sharing ./test/untidy ./test/recovery ./test/soak

bench: build tools ## each figure of docs/performance.md, beside its baseline
	test/fetch-tools.sh etcd-old
	KEYTURN_BINARY=$(CURDIR)/bin/keyturn go test -p 1 -run '^$$' -bench . -benchtime 1x -timeout 0 ./reloader ./test/bench

fuzz: ## each parser, for FUZZTIME
	@set -e; grep -r '^func Fuzz' --include='*_test.go' . | sed -E 's|(.*)/[^/]*:func (Fuzz[A-Za-z]*).*|\1 \2|' | while read -r dir name; do \
		echo "$$dir $$name"; go test "$$dir" -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1x; \
	done

dist: ## binaries, packages, an image and checksums, in dist/
	test/tools/dist.sh

test-dist: dist ## runs the binary out of each artifact
	go test -tags dist -count 1 -timeout 30m ./test/dist

test-machines: dist tools ## the installer on machines in containers, with a real kubelet; needs root
	test/fetch-tools.sh etcd-old
	go test -tags machines -count 1 -timeout 0 -v ./test/machines

docs: ## docs/commands.md, from the commands themselves
	go test ./cmd/keyturn -run TestCommandReference -update

clean:
	rm -rf bin dist
