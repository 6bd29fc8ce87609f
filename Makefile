PYTHON ?= python3
VENV := .venv
CONDA := $(CURDIR)/.tools/conda
LLAMA_CPP := $(CURDIR)/.tools/llama
EMSCRIPTEN := $(CURDIR)/.tools/emscripten
SYCL := $(CURDIR)/.tools/sycl
SDKS := $(CURDIR)/.tools/sdks
NGINX := $(CURDIR)/.tools/nginx
DEBIAN_PACKAGES := chromium chromium-headless-shell firefox-esr libvulkan1 webkit2gtk-driver xauth xvfb
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
apt_install = @test "$$(dpkg-query -W -f '$${db:Status-Status}\n' $(1) 2>&1 | sort -u)" = installed || \
	{ $(SUDO) apt-get update && $(SUDO) apt-get install -y $(2) $(1); }

export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
# Containers often set this, and then each of the tests' subprocesses compiles every module that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run assets test test-ports test-hexagon test-sycl test-emscripten test-llama-cpp test-sdks test-platforms
.PHONY: lint wheel wheels pyodide-wheel browsers

run: assets  ## open the chat page; ARGS go to `webgguf web`
	$(VENV)/bin/webgguf web $(ARGS)

assets: $(VENV)/.has-assets  ## rebuild the page, the worker's copy of the package and the C core
	$(VENV)/bin/python web/build.py
	$(VENV)/bin/python native_backends/build.py

# Tests spend more time in lavapipe's compiler than in what it makes, and without its optimiser it takes a third as long.
test: export GALLIVM_PERF := nopt
# Each worker has a core, and torch's threads would spin on the other's.
test: export OMP_NUM_THREADS := 1
test: $(VENV)/.has-dev browsers $(CONDA)/.complete $(NGINX)/.complete  ## ARGS go to pytest
	VK_DRIVER_FILES="$(CONDA)/share/vulkan/icd.d/lvp_icd.$$(uname -m).json" PATH="$$PATH:$(CONDA)/bin" \
		$(VENV)/bin/pytest -n 2 --dist loadfile -m "not heavy" $(ARGS)

test-ports: $(VENV)/.has-dev  ## the C core under sanitizers and qemu, and built for macOS and Windows
	$(call apt_install,gcc libc6-dev qemu-user)
	$(VENV)/bin/pytest -n 2 tests/backends/ports.py

test-hexagon: $(VENV)/.has-dev  ## the hexagon back end, under qemu
	$(call apt_install,binutils qemu-user)
	$(VENV)/bin/pytest -n 2 tests/backends/hexagon.py

test-emscripten: $(VENV)/.has-dev browsers $(EMSCRIPTEN)/.complete  ## the wasm tests, on Emscripten's build
	export PATH="$$PATH:$(EMSCRIPTEN)/bin" && emcc --version && $(VENV)/bin/pytest -n 2 tests/backends -k "wasm and chromium"

test-llama-cpp: $(VENV)/.has-dev $(LLAMA_CPP)/.complete  ## converted files and vision towers, against a recent llama.cpp
	$(VENV)/bin/pytest -n 2 --dist loadfile tests/convert/newest_llama_cpp.py tests/images/against_mtmd.py tests/lora/against_llama_cpp.py

test-sycl: $(VENV)/.has-dev $(SYCL)/.complete  ## the sycl back end, on a GPU if there is one and else on the CPU device
	$(call apt_install,g++)
	PYTHONPATH="$$(echo "$(SYCL)"/lib/python*/site-packages)$${PYTHONPATH:+:$$PYTHONPATH}" \
		$(VENV)/bin/pytest tests/backends/sycl.py $(ARGS)

test-sdks: $(VENV)/.has-dev $(SDKS)/.complete  ## other makers' clients and agent frameworks, against the server
	WEBGGUF_TEST_SDKS="$(SDKS)" PYTHONPATH="$(SDKS)/python$${PYTHONPATH:+:$$PYTHONPATH}" \
		$(VENV)/bin/pytest -o addopts= tests/sdks/clients.py tests/sdks/frameworks.py $(ARGS)

test-platforms: wheels  ## the wheels as installed, under Wine too, and the shaders as Metal and Direct3D get them
	$(call apt_install,wine wine64,--no-install-recommends)
	$(VENV)/bin/pytest tests/platforms/wheels.py tests/platforms/shaders.py $(ARGS)

lint: $(VENV)/.has-dev web/node_modules/.bin/biome
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/mypy benchmarks/*.py benchmarks/sycl/*.py recipes/*.py scripts/*.py
	$(VENV)/bin/lint-imports --no-cache
	cd web && npm run --silent lint

wheel: $(VENV)/.has-dev  ## dist/ gets the sdist, and a wheel built from it
	$(VENV)/bin/python -m build

wheels: $(VENV)/.has-dev assets  ## dist/wheels gets a wheel for each system and processor, and the npm tarball
	$(VENV)/bin/python scripts/wheels.py

pyodide-wheel: $(VENV)/.has-dev assets  ## dist/pyodide gets the wheels for Pyodide, as source and as bytecode
	$(VENV)/bin/python scripts/pyodide_wheel.py

browsers:
	$(call apt_install,$(DEBIAN_PACKAGES))

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

# The stem is an extra in pyproject.toml. Most of its modules are never imported, so none is compiled ahead.
$(VENV)/.has-%: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --no-compile --editable '.[$*]'
	touch $@

$(CONDA)/.complete: scripts/conda_tools.py | $(VENV)/.has-dev
	$(VENV)/bin/python $< "$(CONDA)"
	touch "$@"

# Unpacked and not installed, because installing it starts a server on port 80.
$(NGINX)/.complete:
	mkdir -p "$(NGINX)"
	cd "$(NGINX)" && { apt-get download nginx nginx-common || { $(SUDO) apt-get update && apt-get download nginx nginx-common; }; }
	cd "$(NGINX)" && for package in *.deb; do dpkg-deb --extract "$$package" . || exit; done
	touch "$@"

$(EMSCRIPTEN)/.complete: | $(VENV)/.has-dev
	$(VENV)/bin/python scripts/conda_tools.py "$(EMSCRIPTEN)" "emscripten ==4.0.9"
	touch "$@"

$(LLAMA_CPP)/.complete: scripts/build_llama.py | $(VENV)/.has-dev
	$(call apt_install,cmake g++)
	$(VENV)/bin/python $< "$(LLAMA_CPP)"
	touch "$@"

# The `sycl` extra, kept out of the environment, where its 1.6 GB of libraries would be every lane's.
$(SYCL)/.complete: pyproject.toml | $(VENV)/.has-dev
	$(VENV)/bin/python -m pip install --quiet --ignore-installed --prefix "$(SYCL)" $$(grep -o 'intel-[a-z-]*==[0-9.]*' $<)
	touch "$@"

$(SDKS)/.complete: tests/sdks/requirements.txt tests/sdks/package-lock.json | $(VENV)/.has-dev
	rm -rf "$(SDKS)"
	$(VENV)/bin/python -m pip install --quiet --no-compile --no-deps --target "$(SDKS)/python" --requirement $<
	cp tests/sdks/package*.json "$(SDKS)"
	cd "$(SDKS)" && npm ci --ignore-scripts --no-audit --no-fund
	touch "$@"

web/node_modules/.bin/biome: web/package-lock.json | $(VENV)/.has-dev
	cd web && npm ci --ignore-scripts
	touch $@
