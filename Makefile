PYTHON ?= python3
BIN := .venv/bin
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: demo test test-slow lint

demo: .venv/.installed
	$(BIN)/python train_dqn.py --env doom:basic --preset fast --steps 50k --seed 1 --eval-every 0 --run-dir $(DEMO)
	@$(BIN)/python test_agent.py --env doom:basic --policy random --episodes 100 --json $(DEMO)/random.json > /dev/null
	@$(BIN)/python test_agent.py $(DEMO) --episodes 100 --json $(DEMO)/agent.json > /dev/null
	@$(BIN)/python test_agent.py $(DEMO) --episodes 20 --video $(DEMO)/agent.mp4 > /dev/null
	@echo
	@echo "Mean score on doom:basic over 100 episodes"
	@for player in random agent; do \
		$(BIN)/python -c "import json, sys; print(f'  {sys.argv[1]:7}{json.load(sys.stdin)[\"mean\"]:7.1f}')" \
			$$player < $(DEMO)/$$player.json; \
	done
	@echo "Video: $(DEMO)/agent.mp4"

test: .venv/.installed-dev
	$(BIN)/python -m pytest -q -n 2

test-slow: .venv/.installed-dev
	$(BIN)/python -m pytest -q -n 2 -m slow

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(CURDIR)/$(BIN):$$PATH" tools/lint-imports
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: requirements.txt | $(BIN)/python
	$(BIN)/python -m pip install -r requirements.txt
	touch $@

.venv/.installed-dev: requirements-dev.txt .venv/.installed
	$(BIN)/python -m pip install -r requirements-dev.txt
	touch $@
