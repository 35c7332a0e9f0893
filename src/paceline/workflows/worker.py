"""The entry point of each extra training process that `machine.processes` starts."""

import json
import os
import sys
from typing import BinaryIO

from paceline import notices
from paceline.config.user_config import UserConfig
from paceline.errors import PacelineError, RankLost
from paceline.process import tune_process
from paceline.run import processes
from paceline.workflows.train import open_request, train


def main(answers: BinaryIO) -> None:
    """Read a job as one JSON line from standard input, and train it as one rank of the process group.

    A newline written to `answers` tells the parent that this process is ready to join the group.
    """
    job = json.loads(sys.stdin.buffer.readline())
    processes.exit_with_parent()
    notices.logger.disabled = True
    tune_process()

    def signal_ready() -> None:
        answers.write(b"\n")
        answers.flush()

    try:
        train(open_request(UserConfig(job["settings"]), job["out"], job["extend"]), meet=signal_ready)
    except PacelineError as error:
        print(f"Process {os.environ['RANK']}: {error}", file=sys.stderr)
        sys.exit(processes.USER_ERROR)
    except RankLost:
        sys.exit(processes.LOST_CONTACT)
    except KeyboardInterrupt:
        pass  # Rank 0 reports the interrupt.
