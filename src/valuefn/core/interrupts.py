"""Python drops a Ctrl-C that lands in a finaliser or a callback from C. Compilers run many."""

from __future__ import annotations

import _thread
import sys
import threading
from typing import Any

_DELAY = 0.02  # or the interrupt would land in the same place again


class InterruptKeeper:
    """Until it is closed, sends the main thread each dropped interrupt again."""

    def __init__(self) -> None:
        self._earlier = sys.unraisablehook
        if threading.current_thread() is threading.main_thread():
            sys.unraisablehook = self

    def __call__(self, dropped: Any) -> None:
        if dropped.exc_type is KeyboardInterrupt:
            threading.Timer(_DELAY, _thread.interrupt_main).start()
        else:
            self._earlier(dropped)

    def close(self) -> None:
        if sys.unraisablehook is self:
            sys.unraisablehook = self._earlier
