PYTHON ?= python$(shell cat .python-version)
DATA ?= ../shared/data
DETECTRON2 ?= detectron2=*=cpu*
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)

.PHONY: demo test test-slow test-paper test-paper-slow test-container paper-env check-paper check-transfer lint benchmark benchmark-slides benchmark-evaluation accuracy

# The demo needs only the base install, so it does not wait for torch.
.venv-demo/installed: pyproject.toml .python-version
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --editable .
	touch $@

.venv/installed: pyproject.toml .python-version
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --editable '.[dev]'
	touch $@

# IMAGE and MPP reach the shell as variables, so that any file name is safe.
demo: .venv-demo/installed
	@mkdir -p demo
	@[ -n "$$IMAGE" ] || .venv-demo/bin/python -m metaphase.synthetic demo/synthetic.tif
	@for task in mitosis nuclei; do \
		.venv-demo/bin/metaphase $$task --out demo/$$task $${MPP:+--mpp "$$MPP"} -- "$${IMAGE:-demo/synthetic.tif}" || exit; \
	done

# detectron2 is not on PyPI, and its build for a recent torch needs Python 3.12.
.venv-paper/installed: pyproject.toml
	@[ -n "$(CONDA)" ] || { echo "detectron2 comes from conda-forge: install micromamba, mamba or conda" >&2; exit 1; }
	rm -rf $(@D)
	"$(CONDA)" create --yes --quiet --prefix "$(CURDIR)/$(@D)" --override-channels --channel conda-forge '$(DETECTRON2)' python=3.12 pip
	$(@D)/bin/pip install --quiet --editable '.[train]' hypothesis pytest
	touch $@

paper-env: .venv-paper/installed

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

# Two files at a time. Unless OpenMP's idle threads sleep, they take the other file's core.
test: lint
	METAPHASE_DATA="$(DATA)" OMP_WAIT_POLICY=passive .venv/bin/pytest -m "not slow" --numprocesses 2 --dist loadfile

test-slow: .venv/installed
	METAPHASE_DATA="$(DATA)" .venv/bin/pytest -m slow

test-paper: paper-env
	METAPHASE_DATA="$(DATA)" .venv-paper/bin/pytest tests/paper -m "not slow"

test-paper-slow: paper-env
	METAPHASE_DATA="$(DATA)" .venv-paper/bin/pytest tests/paper -m slow

check-paper: paper-env
	.venv-paper/bin/python checks/paper.py "$(DATA)"

check-transfer: .venv/installed
	@.venv/bin/python checks/transfer.py "$(DATA)"

test-container:
	container/test-from-scratch.sh

benchmark: .venv/installed
	.venv/bin/pip install --quiet instanseg-torch==0.1.2
	.venv/bin/python benchmarks/speed.py "$(DATA)"

benchmark-slides: .venv/installed
	.venv/bin/python benchmarks/slides.py "$(DATA)"

benchmark-evaluation: .venv/installed
	.venv/bin/python benchmarks/evaluation.py "$(DATA)"

accuracy: .venv/installed
	.venv/bin/python benchmarks/accuracy.py "$(DATA)"
