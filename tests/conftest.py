import sys

import pytest

from lowlight.cli.app import main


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
