PYTHON ?= python3
BIN := .venv/bin

LLAMA ?= .llama

.PHONY: run test test-slow lint examples reference bench llama llama-validation

run: .venv/installed
	$(BIN)/balance-sim run

test: .venv/installed-dev
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n auto --dist worksteal -m "not docs and not slow"

test-slow: .venv/installed-dev
	$(BIN)/pytest -q -n auto -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

examples: .venv/installed-dev
	$(BIN)/pytest -q -n auto -m docs
	$(BIN)/pytest -q -n auto --nbmake notebooks

reference: .venv/installed
	$(BIN)/python -m docs.generate

bench: .venv/installed
	$(BIN)/python -m benchmarks $(ONLY)

# A real llama.cpp with two small models, in $(LLAMA). These need micromamba, and download about 1 GB of weights.
llama: $(LLAMA)/target.gguf .venv/installed
	$(BIN)/python -m benchmarks.llama_cpp $(LLAMA) --serve 8391

llama-validation: $(LLAMA)/target.gguf $(LLAMA)/draft.gguf .venv/installed
	$(BIN)/python -m benchmarks.llama_cpp $(LLAMA)

$(LLAMA)/env/bin/llama-server:
	micromamba create -y -q -p $(abspath $(LLAMA))/env -c conda-forge "llama.cpp=*=cpu*"

$(LLAMA)/target.gguf: SIZE = 360M
$(LLAMA)/draft.gguf: SIZE = 135M
$(LLAMA)/%.gguf: | $(LLAMA)/env/bin/llama-server .venv/installed
	$(BIN)/python -m pip install -q gguf huggingface_hub
	$(BIN)/python -m benchmarks.smollm_gguf HuggingFaceTB/SmolLM2-$(SIZE)-Instruct $(LLAMA)/$*.f16
	$(LLAMA)/env/bin/llama-quantize $(LLAMA)/$*.f16 $(LLAMA)/$*.q8 q8_0 > $(LLAMA)/$*.log 2>&1
	mv $(LLAMA)/$*.q8 $@ && rm $(LLAMA)/$*.f16

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/installed-dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[dev]"
	touch .venv/installed $@
