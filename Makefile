PYTHON ?= python3
VENV ?= .venv
DOCKER ?= docker
TAG ?= $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
BIN := $(VENV)/bin

.PHONY: demo test test-promises test-release test-local test-images test-fast test-e2e test-smoke chaos bench lint generate images push

PYTEST := $(BIN)/pytest --numprocesses=2 --dist=worksteal --durations=25

demo: $(VENV)/installed ## Fine-tune a toy model, on a GPU if this machine has one
	$(BIN)/vft demo vft-demo

test: lint ## What every change must pass. It needs no root.
	$(PYTEST) -m 'not e2e and not release'

test-promises: $(VENV)/installed ## The release tests that CI runs too: kill and resume, compatibility, the wheel, recall
	$(PYTEST) -m 'release and promise'

SHARD ?= 1/1
RESUMABLY = --shard=$(SHARD) --passed=.release-tests-passed
test-release: $(VENV)/installed ## All that `make test` leaves out, and that has not passed on this source. SHARD=1/4 runs a quarter.
	$(PYTEST) -m 'release and not e2e' $(RESUMABLY)
	$(BIN)/python -m tests.harness.e2e $(RESUMABLY)

test-local: $(VENV)/installed ## All tests that need no root, of both tiers
	$(PYTEST) -m 'not e2e'

test-images: $(VENV)/installed
	$(BIN)/python -m tests.harness.e2e --build-only

test-fast: $(VENV)/installed ## The quick tests
	$(BIN)/pytest -m 'not e2e and not slow and not release'

test-e2e: $(VENV)/installed ## The tests on real kubelets; they need root
	$(BIN)/python -m tests.harness.e2e

test-smoke: $(VENV)/installed ## One of those: from kubectl apply to weights
	$(BIN)/python -m tests.harness.e2e -k test_from_apply_to_a_lora

FAULTS ?= 100
SEED ?= 0
chaos: export VFT_CHAOS_FAULTS = $(FAULTS)
chaos: export VFT_CHAOS_SEED = $(SEED)
chaos: $(VENV)/installed ## FAULTS seeded faults in local runs, and a tenth as many on the cluster
	$(BIN)/pytest -m 'chaos and not e2e' -rP --show-capture=stdout
	$(BIN)/python -m tests.harness.e2e -m chaos -rP --show-capture=stdout

bench: $(VENV)/installed ## Speed and memory, beside a baseline. PARTS chooses among them.
	$(BIN)/python -m benchmarks $(PARTS)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

generate: $(VENV)/installed ## The CRD, the chart's copy of it and docs/spec.md, from the spec
	$(BIN)/python -m vft.protocol.generate

image = $(or $(REGISTRY),$(error Set REGISTRY, as in REGISTRY=registry.example.com/team))/videofinetune-$(1):$(TAG)
build = $(DOCKER) build --platform linux/amd64 $(if $(BASE_IMAGE),--build-arg BASE_IMAGE=$(BASE_IMAGE))

FLASH_ATTENTION_INDEX ?= https://download.pytorch.org/whl/cu130
flash_attention = $(if $(filter-out 0 no false,$(FLASH_ATTENTION_3)),--build-arg FLASH_ATTENTION_INDEX=$(FLASH_ATTENTION_INDEX))

images: ## Build and tag both images for REGISTRY. FLASH_ATTENTION_3=1 adds that to the trainer's.
	$(build) -f operator/Dockerfile -t $(call image,operator) .
	$(build) $(flash_attention) -f trainer_image/Dockerfile -t $(call image,trainer) .

push: images
	$(DOCKER) push $(call image,operator)
	$(DOCKER) push $(call image,trainer)

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt -e '.[operator,trainer,ui,dev]'
	touch $@
