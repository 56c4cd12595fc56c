import os
import sys

import pytest
import torch

from lowlight.cli.app import main

# Triton reads this when it is first imported, which collecting any test may cause.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
# Both runtimes report their use to their makers unless told not to.
os.environ |= {"OPENVINO_TELEMETRY_OPTOUT": "1", "ORT_DISABLE_TELEMETRY": "1"}


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command line in this process, and returns its exit status and all that it printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["lowlight", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        status = exit.value.code
        text = "".join(capsys.readouterr())
        return (1, text + status) if isinstance(status, str) else (status or 0, text)

    return run
