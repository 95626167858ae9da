"""Steps an engine while requests come and go."""

import atexit
import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from . import _core


@dataclass
class Ticket:
    on_event: Callable[[_core.Event], None]
    unfinished: int
    request: int | None = None


class EngineThread:
    """Any thread may call it. Events come on its own thread, and every reply gets a last one."""

    def __init__(self, engine: _core.Engine) -> None:
        self._engine = engine
        self._tasks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._tickets: dict[int, Ticket] = {}
        self._is_closed = False
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._work, name="chaski", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def submit(
        self, request: _core.Request, replies: int, on_event: Callable[[_core.Event], None]
    ) -> Ticket:
        self._engine.check(request)
        ticket = Ticket(on_event, replies)
        with self._lock:
            if self._is_closed:
                raise RuntimeError("the engine has been shut down")
            self._tasks.put(partial(self._submit, request, ticket))
        return ticket

    def cancel(self, ticket: Ticket) -> None:
        self._tasks.put(partial(self._cancel, ticket))

    def close(self) -> None:
        """Cancels what is left."""
        with self._lock:
            self._is_closed = True
            self._tasks.put(None)
        self._thread.join()
        atexit.unregister(self.close)

    def _submit(self, request: _core.Request, ticket: Ticket) -> None:
        ticket.request = self._engine.submit(request)
        self._tickets[ticket.request] = ticket

    def _cancel(self, ticket: Ticket) -> None:
        if ticket.request is not None and ticket.unfinished > 0:
            self._engine.cancel(ticket.request)

    def _work(self) -> None:
        while True:
            if self._tasks.empty() and self._engine.busy():
                self._step()
            elif task := self._tasks.get():
                task()
            else:
                break
        for ticket in self._tickets.values():
            self._cancel(ticket)
        while self._engine.busy():
            self._step()

    def _step(self) -> None:
        for event in self._engine.step():
            ticket = self._tickets[event.request]
            ticket.unfinished -= event.added.finish_reason is not None
            if ticket.unfinished == 0:
                del self._tickets[event.request]
            ticket.on_event(event)
