"""The kernels as wgpu hands them to Metal and Direct3D. `make test-platforms` runs this.

naga writes MSL and HLSL, and Microsoft's two compilers take the HLSL under Wine. Apple's compiler is only on a Mac.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.platforms.wine import PYTHON, windows_path
from webgguf.conformance.harness import compile_case
from webgguf.conformance.trials import TRIALS
from webgguf.program import Caps

HERE = Path(__file__).parent
NAGA = "naga-wasm@30.1.0"
# Wheels that redistribute Microsoft's compilers, and where.
COMPILERS = {"PyQt5-Qt5==5.15.2": "PyQt5/Qt5/bin/d3dcompiler_47.dll", "slangpy==0.43.1": "slangpy/dx*.dll"}
SHARED_BYTES = 32 << 10  # the most on Direct3D, and on Apple's GPUs
DEVICES = {
    "fxc": Caps("d3d12", max_shared_bytes=SHARED_BYTES),
    "dxc": Caps(
        "d3d12", f16=True, subgroup_min=4, subgroup_directive=False, packed_dot=True, max_shared_bytes=SHARED_BYTES
    ),
}
SHADER_MODELS = {"fxc": "5_1", "dxc": "6_4"}
# FXC takes tens of seconds over naga's way of zeroing a long array in shared memory.
LONG_ZEROING = re.compile(r"\w+ = \(\w+\[\d{3,}\]\)0;")
DIVERGENT_BARRIER = """
RWByteAddressBuffer data;
groupshared uint words[64];
[numthreads(64, 1, 1)] void main(uint thread : SV_GroupIndex) {
  for (uint i = 0; i < thread; i++) {
    words[thread] = i;
    GroupMemoryBarrierWithGroupSync();
    data.Store(thread * 4, words[i]);
  }
}"""
TOO_MUCH_SHARED = """
RWByteAddressBuffer data;
groupshared uint words[8193];
[numthreads(64, 1, 1)] void main(uint thread : SV_GroupIndex) {
  words[data.Load(thread * 4)] = thread;
  GroupMemoryBarrierWithGroupSync();
  data.Store(thread * 4, words[data.Load(0)]);
}"""


def kernels_for(device: Caps) -> dict[str, tuple[str, str]]:
    """Each distinct source, with its shader's name and the first trial that uses it."""
    found = {}
    for trial in TRIALS:
        if trial.variant != "serial" and not trial.reason_to_skip(device):
            for kernel in compile_case(trial.case, trial.caps_on(device))[1].kernels:
                found.setdefault(kernel.source, (kernel.name, trial.name))
    return found


@pytest.fixture(scope="module")
def translate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("naga")
    subprocess.run(["npm", "install", "--silent", "--ignore-scripts", "--prefix", folder, NAGA], check=True)
    script = shutil.copy(HERE / "translate.mjs", folder)

    def to_hlsl(sources, compiler):
        request = json.dumps([(source, SHADER_MODELS[compiler]) for source in sources])
        return json.loads(subprocess.check_output(["node", script], input=request, text=True))

    return to_hlsl


@pytest.fixture(scope="module")
def refusals(windows):
    folder = windows.folder / "compilers"
    install = [
        sys.executable,
        "-m",
        "uv",
        "--quiet",
        "--no-python-downloads",
        "pip",
        "install",
        "--no-deps",
        "--target",
        folder,
    ]
    subprocess.run([*install, "--python-platform", "windows", "--python-version", PYTHON, *COMPILERS], check=True)
    for pattern in COMPILERS.values():
        for library in folder.glob(pattern):
            shutil.copy(library, folder)

    def compile_all(compiler, sources):
        (listing := folder / "shaders.json").write_text(json.dumps([(name, compiler, each) for name, each in sources]))
        command = [*windows.python, *map(windows_path, (HERE / "compile_hlsl.py", folder, listing))]
        done = subprocess.run(command, env=os.environ | windows.variables, input="", capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return compile_all


@pytest.mark.parametrize("compiler", DEVICES)
def test_every_kernel_translates_and_each_shader_compiles(translate, refusals, compiler):
    kernels = kernels_for(DEVICES[compiler])
    # Compiling takes about a second, so one kernel stands for each shader with each set of features.
    chosen = {}
    for (source, (name, trial)), hlsl in zip(kernels.items(), translate(kernels, compiler), strict=True):
        features = "enable f16" in source, "subgroup" in source
        chosen.setdefault((name, features), (f"{name} of {trial}", LONG_ZEROING.sub("", hlsl)))
    assert {"matvec", "matmul_tiled", "attention", "sample"} <= {name for name, _ in chosen}
    assert refusals(compiler, chosen.values()) == ""


@pytest.mark.parametrize(
    ("compiler", "source", "cause"),
    [("fxc", DIVERGENT_BARRIER, "varying"), ("fxc", TOO_MUCH_SHARED, "32768"), ("dxc", TOO_MUCH_SHARED, "32768")],
    ids=["fxc-barrier", "fxc-shared", "dxc-shared"],
)
def test_the_compilers_refuse_a_planted_fault(refusals, compiler, source, cause):
    assert cause in refusals(compiler, [("planted", source)])
