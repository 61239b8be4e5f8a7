PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: fuzz test lint

fuzz: $(READY)  ## a one-minute campaign; exit status 1 only says that it found something
	$(BIN)/graphfuzz fuzz --time 1m || [ $$? -eq 1 ]

test: $(READY)
	$(BIN)/pytest -q -n 2 --dist loadgroup

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e '.[tvm,openvino,ray,sparse,dev]'
	touch $@
