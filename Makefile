BIN := .venv/bin
PIP_INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
PROTOS := $(shell find protos -name '*.proto')
PROTOC = PATH="$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc -Iprotos \
	--python_out=$(1) --grpc_python_out=$(1) --mypy_out=quiet:$(1) --mypy_grpc_out=quiet:$(1) $(PROTOS)

.PHONY: install demo test lint bench soak reproduce protos conformance

install: .venv/.full

.venv/.base: pyproject.toml constraints.txt
	test -d .venv || { python=$$(deploy/install.sh --find-python) && "$$python" -m venv .venv; }
	$(PIP_INSTALL) --editable .
	$(BIN)/python -c 'from riserd.policy.matching import COMPILE; exec(COMPILE)' # Or the first gene target waits.
	touch $@

.venv/.full: .venv/.base
	$(PIP_INSTALL) --editable '.[train,dev]'
	touch $@

demo: .venv/.base
	$(BIN)/riser demo

test: install
	$(BIN)/pytest --numprocesses 3 --dist worksteal

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	rm -rf build/stubs && mkdir -p build/stubs
	$(call PROTOC,build/stubs)
	cd build/stubs && for stub in $$(find . -type f); do \
		cmp $$stub ../../protos/$$stub || { echo "Stale stubs: run 'make protos'"; exit 1; }; done

bench: install
	$(BIN)/riser bench

soak: install
	$(BIN)/riser soak $(SOAK)

reproduce: install
	$(BIN)/riser reproduce --output docs/reproduce.md

protos: install
	$(call PROTOC,protos)

conformance: install
	$(BIN)/pytest conformance
