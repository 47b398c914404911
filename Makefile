PYTHON ?= python3
BIN := .venv/bin
DIGITS := examples/digits

.PHONY: demo test platforms bench api

# Classifies the pictures in examples/digits.
demo: .venv/has-pictures
	@for picture in $(DIGITS)/*.png; do \
		set -- graphir run $(DIGITS)/model.onnx -i $$picture --labels $(DIGITS)/labels.txt --top 2; \
		echo "\$$ $$*"; $(BIN)/"$$@" || exit; echo; \
	done

test: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n auto --dist worksteal

# Samples on Windows, on Arm and on a second OpenCL driver. .ci/run installs what this needs.
platforms: .venv/has-dev .venv/has-ci
	.ci/platforms

# Options go in ARGS: make bench ARGS="my_models --threads 1"
bench: .venv/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

# Records the public interface, after a deliberate change to it.
api: .venv/has-dev
	$(BIN)/python -m tests.api.surface

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# Installs graphir with one extra of pyproject.toml.
.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
