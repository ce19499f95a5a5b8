PYTHON ?= python3
VENV ?= .venv
# A requirement to install first, such as TORCH='torch --index-url https://download.pytorch.org/whl/cpu'.
TORCH ?=

BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: demo test lint setup

demo: $(READY)
	$(BIN)/dpe deblur examples/cat.png --kernel examples/shake.png \
		-o out/cat.png --plot out/cat_plot.png --trace out/cat_trace.jsonl --overwrite
	$(BIN)/dpe inpaint examples/cup.png --mask examples/scratches.png \
		-o out/cup.png --plot out/cup_plot.png --overwrite
	$(BIN)/dpe sr examples/thumbnail.jpg --scale 4 \
		-o out/thumbnail.png --plot out/thumbnail_plot.png --overwrite
	$(BIN)/dpe dehaze examples/haze.jpg -o out/haze.jpg --plot out/haze_plot.png --overwrite
	$(BIN)/dpe underwater examples/water.jpg -o out/water.jpg --plot out/water_plot.png --overwrite
	@echo "Open out/*_plot.png for before, after and the convergence."

test: $(READY)
	$(BIN)/pytest

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

setup: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(if $(TORCH),$(BIN)/pip install $(TORCH))
	$(BIN)/pip install -e '.[dev]'
	touch $@
