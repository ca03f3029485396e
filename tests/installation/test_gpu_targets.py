"""Which GPUs the build chooses, for a toolkit and a machine."""

import re
import shutil
import subprocess

import pytest

NVCC_12 = "sm_50 sm_61 sm_70 sm_72 sm_75 sm_80 sm_86 sm_89 sm_90"
NVCC_13 = "sm_75 sm_80 sm_86 sm_87 sm_88 sm_89 sm_90 sm_100 sm_110 sm_103 sm_120 sm_121"


@pytest.mark.skipif(not shutil.which("cmake"), reason="no cmake")
@pytest.mark.parametrize(
    ("toolkit", "machine", "built", "why_not"),
    [
        (NVCC_13, "", "compute_75 compute_80", ""),
        (NVCC_12, "NVIDIA-SMI has failed. Library 580.65", "compute_70 compute_80", ""),
        (NVCC_13, "7.5\n7.5\n", "sm_75 compute_75", ""),
        (NVCC_13, "7.0\n8.9\n", "sm_89 compute_89", ""),
        (NVCC_12, "12.0\n", "compute_80", ""),
        (NVCC_13, "7.0\n", "", "this machine has sm_70, and with this nvcc the oldest GPU is sm_75"),
        (NVCC_12, "6.1\n", "", "this machine has sm_61, and with this nvcc the oldest GPU is sm_70"),
    ],
)
def test_choice(toolkit, machine, built, why_not, pytestconfig, tmp_path):
    (script := tmp_path / "choose.cmake").write_text(f"""
        cmake_minimum_required(VERSION 3.24)
        include("{pytestconfig.rootpath.as_posix()}/cmake/gpu_targets.cmake")
        choose_gpu_targets("{toolkit}" "{machine}" flags why_not)
        message("${{flags}}|${{why_not}}")""")
    printed = subprocess.run(["cmake", "-P", script], capture_output=True, text=True, check=True).stderr
    flags, reason = printed.strip().split("|")
    assert (re.findall(r",code=(\w+)", flags), reason) == (built.split(), why_not)
