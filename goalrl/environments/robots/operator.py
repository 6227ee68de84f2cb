"""The operator is the person at the terminal, who is asked before a robot moves."""

import select
import sys

from goalrl.core.errors import InputError
from goalrl.core.log import log_info
from goalrl.core.signals import StopRequestedError, request_stop, stop_requested

_POLL_SECONDS = 0.1


class TerminalOperator:
    """This shows each plan on stderr, and takes any answer but yes as a request to stop.

    Attributes:
        is_present: Whether questions are asked. Otherwise the plans are only shown.
    """

    def __init__(self, *, asks: bool) -> None:
        self.is_present = asks

    def require_terminal(self) -> None:
        """Raise InputError if there will be a question that nobody could answer."""
        if self.is_present and not (sys.stdin and sys.stdin.isatty()):
            raise InputError(
                "there is no terminal on which to ask before the robot moves. To go on unasked, "
                "deploy with --yes (yes=True), or set ask = false in the robot file."
            )

    def confirm(self, plan: str, question: str) -> None:
        """Show a plan, and return only if the answer to the question is yes."""
        self.require_terminal()
        log_info(plan)
        if self.is_present and self.answer(f"{question} [y/N]").lower() not in ("y", "yes"):
            request_stop()
            raise StopRequestedError
        self.check()

    def answer(self, prompt: str) -> str:
        """Return the next line that is typed after the prompt. Ctrl-D is a request to stop."""
        import termios

        # What was typed while the arm moved was no answer to this question.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        print(prompt, end=" ", file=sys.stderr, flush=True)
        # A signal only sets a flag, which a blocking read would never look at.
        while not select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
            self.check()
        if not (line := sys.stdin.readline()):
            request_stop()
            raise StopRequestedError
        return line.strip()

    def check(self) -> None:
        """Raise StopRequestedError if a signal such as Ctrl-C has asked for a stop."""
        if stop_requested():
            raise StopRequestedError
