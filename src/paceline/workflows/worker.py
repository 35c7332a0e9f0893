"""A training process that `machine.processes` started. Its orders come as one line on standard input."""

import json
import os
import sys
from typing import BinaryIO

from paceline import notices
from paceline.config.user_config import Stated
from paceline.errors import PacelineError, RankLost
from paceline.process import tune_process
from paceline.run import processes
from paceline.workflows.train import train_stated


def main(answers: BinaryIO) -> None:
    order = json.loads(sys.stdin.buffer.readline())
    processes.exit_with_parent()
    notices.logger.disabled = True
    tune_process()

    def meet() -> None:
        answers.write(b"\n")
        answers.flush()

    try:
        train_stated(Stated(order["settings"]), order["out"], order["extend"], meet=meet)
    except PacelineError as error:
        print(f"Process {os.environ['RANK']}: {error}", file=sys.stderr)
        sys.exit(processes.MENDABLE)
    except RankLost:
        sys.exit(processes.LOST_CONTACT)
    except KeyboardInterrupt:
        pass  # the first process reports it
