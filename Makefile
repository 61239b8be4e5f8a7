PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# PyPI's torch brings gigabytes of CUDA. For a GPU, that is the one to have: make TORCH_INDEX=
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu

.PHONY: fuzz test lint

fuzz: $(READY)  ## a one-minute campaign; exit status 1 only says that it found something
	$(BIN)/graphfuzz fuzz --time 1m || [ $$? -eq 1 ]

test: $(READY)
	@command -v g++ >/dev/null || { echo 'The tests need g++, to build what Inductor and TVM generate.'; exit 1; }
	@$(BIN)/python -m compileall -q graphfuzz operators backends  # once, and not in each of hundreds of processes
	$(BIN)/pytest -q -rfEs -n 2 --dist loadgroup

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Only torch is looked up in TORCH_INDEX. If that is out of reach, pip takes it from its usual index.
$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt --no-deps --retries 1 $(TORCH_INDEX:%=--extra-index-url %) torch
	$(BIN)/pip install -q -c constraints.txt -e '.[tvm,openvino,iree,xla,ray,sparse,dev]'
	touch $@
