"""What a worker does first. It has a file of its own, so that a worker with no trial never imports torch."""

import os
import threading
import time


def end_with(parent: int) -> None:
    """Without this, the workers of a killed study would go on with the trials in their queue."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
