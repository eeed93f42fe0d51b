"""Make the Functions Framework serve with uvicorn instead of gunicorn."""

import os
import signal
import sys
import threading


def select_server() -> None:
    """Make the framework serve from this process, unless `WORKERS` is greater than 1.

    The framework falls back to uvicorn if it cannot import gunicorn. gunicorn's fork would lose
    the threads and connections that an agent starts on import. If gunicorn is already imported,
    the user started it, and nothing is changed.
    """
    if "gunicorn" in sys.modules:
        return
    if int(os.getenv("WORKERS") or 1) > 1:
        # This would become the worker timeout, and an idle instance gets no CPU for heartbeats.
        os.environ.pop("CLOUD_RUN_TIMEOUT_SECONDS", None)
        return
    sys.modules["gunicorn"] = None  # type: ignore[assignment]
    os.environ.pop("WEB_CONCURRENCY", None)  # uvicorn would try to start workers, and fail.
    if threading.current_thread() is threading.main_thread():
        # uvicorn raises the signal again after its requests have finished.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
