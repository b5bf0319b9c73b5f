"""Memory that comes cheaper than by PyTorch's usual calls."""

import ctypes
import functools

import torch

from samebits.runtime.cuda import driver
from samebits.runtime.cuda.launch import INTERPRETED
from samebits.runtime.replay import WATCHER

_EMPTY = -1
_LOOKS = range(600)  # about as long as a small call's kernels take


def clear_start(tensor: torch.Tensor, count: int) -> None:
    """Zero the first `count` values of a contiguous tensor."""
    if INTERPRETED or (device := tensor.get_device()) != driver.current_device():
        tensor.view(-1)[:count].zero_()
        return
    clear = functools.partial(driver.clear, device, count * tensor.element_size())
    clear(tensor.data_ptr())
    if WATCHER.recording is not None:
        WATCHER.recording.launched([tensor], clear)


def read_count(counts: torch.Tensor, place: int) -> int:
    """Wait for one that many programs add to, which none of them can report."""
    return int(counts[place])


class Mailbox:
    """A word of the host's memory, at `address`, for a kernel to write one count into.

    That spares the copy that `item` makes, and the wait for the kernel's end.
    """

    def __init__(self, device: int) -> None:
        self._word = ctypes.c_int64() if INTERPRETED else driver.new_host_word(device)
        self.address, self._word.value = ctypes.addressof(self._word), _EMPTY

    def collect(self, device: int) -> int:
        """Wait for the count, and give the mailbox up. After an interrupt, no other call ever gets it."""
        word = self._word
        for _ in _LOOKS:
            if word.value != _EMPTY:
                break
        else:
            driver.wait(device)  # which lets other threads run, and reports a failed kernel
        value, word.value = word.value, _EMPTY
        _spare_mailboxes.append(self)
        return value


_spare_mailboxes: list[Mailbox] = []


def mailbox(device: int) -> Mailbox:
    try:
        return _spare_mailboxes.pop()
    except IndexError:
        return Mailbox(device)
