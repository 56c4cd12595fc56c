import platform
from importlib.metadata import version

from ..tables import print_table


def command() -> None:
    """Say which kernel backends are active here, and why the others are not."""
    import torch

    from ...kernels.backends import BACKENDS, OPS, candidates, why_unavailable

    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    print(f"lowlight {version('lowlight')}, PyTorch {torch.__version__}, Python {platform.python_version()}")
    print(f"{platform.system()} on {platform.machine()}, GPUs: {', '.join(gpus) or 'none'}\n")

    reasons = {backend: why_unavailable(backend) for backend in BACKENDS}
    print_table(
        ["backend", "state", "why"],
        [[name, "unavailable" if reason else "active", reason or _describe(name)] for name, reason in reasons.items()],
    )
    devices = ["cpu", "cuda"] if gpus else ["cpu"]
    print_table(
        ["op", *(f"on {device}" for device in devices)],
        [[op, *((*candidates(op, "auto", device), "reference")[0] for device in devices)] for op in OPS],
    )


def _describe(backend: str) -> str:
    import torch

    from ...kernels.backends import triton_is_interpreted

    if backend == "reference":
        return "plain PyTorch, used wherever no other backend applies"
    if backend == "triton":
        return f"Triton {version('triton')}" + (", interpreted (TRITON_INTERPRET=1)" if triton_is_interpreted() else "")
    if backend == "cuda":
        return "the extension was built with CUDA"

    from ...kernels.native import extension

    threads = torch.get_num_threads() if extension.cpu.threaded else "1 (built without OpenMP)"
    return f"the native extension, {extension.cpu.instruction_set()} instructions, threads: {threads}"
