PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test uncompiled lowest lint

demo: .venv/installed
	mkdir -p out
	$(BIN)/kalmansac track examples/drive.csv -o out/track.csv --plot out/track.png

# The ROS node runs in real time, so its tests have the machine to themselves.
test: uncompiled
	$(BIN)/pytest --numprocesses 2 --dist loadfile --ignore tests/node/test_ros.py
	$(BIN)/pytest tests/node/test_ros.py

# The kernel as plain Python, which checks every index and shows which lines the tests reach.
uncompiled: .venv/installed
	NUMBA_DISABLE_JIT=1 $(BIN)/pytest --numprocesses 2 \
		tests/filter/test_kernel.py tests/filter/test_references.py \
		$(foreach part,inference engine model layout,--cov=kalmansac/filter/$(part)) \
		--cov-fail-under=90

# The readers' tests, on the lowest versions of the dependencies that pyproject.toml allows.
lowest: .venv/lowest/installed
	NUMBA_CACHE_DIR=$(CURDIR)/.venv/lowest/cache .venv/lowest/bin/pytest -q tests/cli/test_cli.py \
		tests/io/test_formats.py tests/io/test_devices.py tests/io/test_stated_accuracy.py \
		tests/io/test_earth.py tests/io/test_files.py tests/io/test_receivers.py \
		tests/many/test_detections.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

.venv/lowest/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet uv pytest gpxpy
	$(@D)/bin/uv pip install --quiet --python $(@D) --resolution lowest-direct \
		--editable '.[clouds,ros,ulog]'
	touch $@

# For the tests of the ROS node alone. These wheels hook every start of Python, so they stay apart.
.venv/ros: | .venv/installed
	$(BIN)/python -m venv $@
	$@/bin/pip install --quiet 'ros-rclpy[fastrtps]==9.1.2' ros-sensor-msgs==5.5.1 \
		ros-nav-msgs==5.5.1 ros-diagnostic-msgs==5.5.1 || (rm -r $@ && false)
