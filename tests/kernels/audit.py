"""Checks on the C++ kernels and on their tests, each in a scratch build. They need cmake and GCC, on Linux.

python tests/kernels/audit.py sanitize    the tests under AddressSanitizer and UndefinedBehaviorSanitizer
python tests/kernels/audit.py faults      plants one fault at a time, and expects the tests to fail
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pybind11

ROOT = Path(__file__).resolve().parents[2]
OPS = "curve", "norm_affine", "plane_statistics", "ssim", "image_losses", "channel_gate", "tone", "retouch", "views"
TESTS = [ROOT / f"tests/kernels/test_{name}.py" for name in OPS]

# A file under kernels/csrc, the right text, and the wrong one.
FAULTS = {
    "wrong sign in the curve's backward": ("maths.h", "1.0f + a * (1.0f - 2.0f", "1.0f - a * (1.0f - 2.0f"),
    "wrong sign in normalising's backward": ("maths.h", "grad - mean_grad", "grad + mean_grad"),
    "wrong sign in SSIM's backward": ("cpu/ssim.h", "by_d = -by_variance", "by_d = by_variance"),
    "last element not stored": ("cpu/simd.h", "values[0], lanes)", "values[0], lanes - 1)"),
    "last elements left out of the statistics": ("cpu/sweep.h", "if (run.edge_lanes)", "if (false)"),
    "one thread's sums dropped": ("cpu/sweep.h", "int rank = 1;", "int rank = 2;"),
    "stop one step late": ("maths.h", "calm >= patience", "calm > patience"),
}
OVERRUN = ("cpu/simd.h", "return load_part(source + offset, lanes)", "return mask(load(source + offset))")


class Scratch:
    """A copy of the kernels, laid out as the package `lowlight`."""

    def __init__(self, folder, sanitize):
        self.package, self.build = folder / "lowlight", folder / "build"
        shutil.copytree(ROOT / "api", self.package)
        for name in ("common", "kernels"):
            shutil.copytree(ROOT / name, self.package / name, ignore=shutil.ignore_patterns("*.so"))
        shutil.copy(ROOT / "CMakeLists.txt", self.package)
        flags = "-O1" + " -g1 -fsanitize=address,undefined -fno-sanitize-recover=all" * sanitize
        settings = {
            "CMAKE_BUILD_TYPE": "Debug",
            "CMAKE_CXX_FLAGS_DEBUG": flags,
            "CMAKE_LIBRARY_OUTPUT_DIRECTORY": self.package / "kernels",
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
        }
        output_of("cmake", "-S", self.package, "-B", self.build, *(f"-D{k}={v}" for k, v in settings.items()))
        self.environment = os.environ | {"PYTHONPATH": str(folder)}
        if sanitize:
            libraries = [output_of("c++", f"-print-file-name={name}") for name in ("libasan.so", "libstdc++.so")]
            self.environment |= {"LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": "detect_leaks=0"}

    @contextmanager
    def planted(self, name, right, wrong):
        file = self.package / "kernels/csrc" / name
        source = file.read_text()
        if source.count(right) != 1:
            sys.exit(f"{name} no longer holds {right!r} exactly once")
        file.write_text(source.replace(right, wrong))
        yield
        file.write_text(source)

    def test(self):
        output_of("cmake", "--build", self.build, "--parallel", "2")
        command = [sys.executable, "-m", "pytest", "-qxs", "-p", "no:cacheprovider", "-k", "cpu-avx or cpu-baseline"]
        return subprocess.run(
            [*command, *TESTS], env=self.environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    def expect_pass(self):
        result = self.test()
        if result.returncode:
            sys.exit(result.stdout)
        print(f"no fault: {result.stdout.splitlines()[-1]}", flush=True)

    def catches(self, name, fault, sign):
        with self.planted(*fault):
            found = re.search(sign, self.test().stdout)
        print(f"{name}: {'caught by ' + found[1] if found else 'MISSED'}", flush=True)
        return bool(found)


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("check", choices=["sanitize", "faults"])
    sanitize = parser.parse_args().check == "sanitize"
    with TemporaryDirectory() as folder:
        scratch = Scratch(Path(folder), sanitize)
        scratch.expect_pass()
        if sanitize:
            caught = [scratch.catches("read past the end", OVERRUN, r"ERROR: (AddressSanitizer: \S+)")]
        else:
            caught = [scratch.catches(name, fault, r"FAILED \S*?(test_\S+)") for name, fault in FAULTS.items()]
    sys.exit(not all(caught))


if __name__ == "__main__":
    main()
