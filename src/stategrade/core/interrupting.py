"""Raising an exception in another thread."""

import ctypes


def raise_in_thread(ident: int, exception: type[BaseException]) -> None:
    """Takes effect at the thread's next line of Python, so it ends a busy loop and not a sleep."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(ident), ctypes.py_object(exception))
