PYTHON ?= python3
VENV ?= .venv

.PHONY: run test test-fast lint install

run: $(VENV)/runs
	$(VENV)/bin/chipmark run $(ARGS)

test: install
	$(VENV)/bin/python -m pytest -n 3 --dist loadgroup --max-worker-restart 0 $(ARGS)

test-fast: install
	$(VENV)/bin/python -m pytest -n 2 -m "not slow" $(ARGS)

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	PYTHONPATH=src $(VENV)/bin/lint-imports --no-cache

install: $(VENV)/installed

# A torch that is already there is usually the vendor's own build, so the environment must see it.
$(VENV)/runs: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PYTHON) -c 'import importlib.util as u, pathlib as p; s = u.find_spec("torch"); print(p.Path(s.origin).parents[1] if s else "")' \
		> "$$($(VENV)/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/vendor-torch.pth"
	@echo "Installing chipmark into $(VENV). Without a torch of your own, that downloads a few GB."
	$(VENV)/bin/python -m pip install --editable ".[mpich]"
	touch $@

$(VENV)/installed: $(VENV)/runs
	$(VENV)/bin/python -m pip install --quiet --editable ".[mpich,test,lint]"
	touch $@
