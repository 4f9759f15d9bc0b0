PYTHON ?= python3
DATA ?= ../shared/data

.PHONY: demo test test-container lint benchmark accuracy

# The demo needs only the base install, so it does not wait for torch.
.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable .
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable '.[dev]'
	touch $@

# IMAGE and MPP reach the shell as variables, so that any file name is safe.
demo: .venv-demo/installed
	@mkdir -p demo
	@[ -n "$$IMAGE" ] || .venv-demo/bin/python -m metaphase.synthetic demo/synthetic.tif
	@for task in mitosis nuclei; do \
		.venv-demo/bin/metaphase $$task --out demo/$$task $${MPP:+--mpp "$$MPP"} -- "$${IMAGE:-demo/synthetic.tif}" || exit; \
	done

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

test: lint
	METAPHASE_DATA="$(DATA)" .venv/bin/pytest

test-container:
	container/test-from-scratch.sh

benchmark: .venv/installed
	.venv/bin/pip install --quiet instanseg-torch==0.1.1
	.venv/bin/python benchmarks/speed.py "$(DATA)"

accuracy: .venv/installed
	.venv/bin/python benchmarks/accuracy.py "$(DATA)"
