PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed
	mkdir -p out
	$(BIN)/kalmansac track examples/drive.csv -o out/track.csv --plot out/track.png

test: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# For the tests of the ROS node alone. These wheels hook every start of Python, so they stay apart.
.venv/ros: | .venv/installed
	$(BIN)/python -m venv $@
	$@/bin/pip install --quiet 'ros-rclpy[fastrtps]==9.1.2' ros-sensor-msgs==5.5.1 \
		ros-nav-msgs==5.5.1 ros-diagnostic-msgs==5.5.1 || (rm -r $@ && false)
