PYTHON ?= python3
TORCH ?= torch==2.13.0
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# Without bytecode, each of the tests' processes would compile accelci and rewrite pytest's plugins again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test fast check bench

demo: .venv/.demo
	cd examples/quickstart && ../../.venv/bin/accelci run --target cpu && ../../.venv/bin/accelci report accelci-results
	@echo; echo "A test with a misplaced tensor passes on cpu, and must fail on an emulated NPU:"
	cd examples/emulation && ../../.venv/bin/accelci run --target cpu
	cd examples/emulation && { ../../.venv/bin/accelci run --target npu-emulated; test $$? = 1; }

test: .venv/.dev
	.venv/bin/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal $(ARGS)

fast: .venv/.dev
	.venv/bin/pytest --fast --quiet -rfE $(ARGS)

check: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: .venv/.dev
	for each in benchmarks/*.py; do .venv/bin/python $$each || exit; done

.venv/.demo: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet '$(TORCH)' numpy pytest --editable .
	touch $@

.venv/.dev: .venv/.demo
	.venv/bin/pip install --quiet --editable '.[dev]'
	touch $@
