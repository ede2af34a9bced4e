"""A pretend GPU, `cpu:1`, which refuses the operands that CUDA would refuse."""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE, HOST = torch.device("cpu", 1), torch.device("cpu")
ACROSS = ("copy_", "_has_compatible_shallow_copy_type", "__set__")
JOINING = ("stack", "hstack", "vstack", "cat", "concat")
INDEXING = ("__getitem__", "__setitem__", "index_put", "index_put_")
# These need a value, or a shape that depends on values, so the host waits for the device.
READING = ("item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "nonzero")
READING += ("unique", "bincount")


class Accelerator(TorchFunctionMode):
    """A tensor's place is a mark on its storage, so views and `.data` share it."""

    waits = 0  # how often the host would have waited for the device

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        if name in ("to", "cpu", "type_as"):
            return self.moved(function, args, kwargs)
        if name == "__get__" and function.__self__ is Tensor.device:
            return DEVICE if is_away(args[0]) else HOST
        operands = tensors_in(args, kwargs)
        away = [each for each in operands if is_away(each)]
        # A number may stay on the host, unless it is joined with others.
        home = [each for each in operands if (each.dim() or name in JOINING) and not is_away(each)]
        there = bool(away)
        if kwargs.get("device") is not None:
            there = torch.device(kwargs["device"]) == DEVICE
        elif name in INDEXING and is_away(args[0]):  # and so may indices, which are copied over
            refuse(name, any(each is value for each in home for value in args[2:3]))
            lists = any(isinstance(each, list) for each in args[1:2])
            self.waits += bool(home or lists or any(each.dtype == torch.bool for each in away[1:]))
        elif name in ACROSS:
            there = is_away(args[0])
        else:
            refuse(name, away and (home or name in ("numpy", "__array__")))
        refuse(name, there and kwargs.get("generator") is not None)  # ours are the host's
        self.waits += bool(away) and name in READING
        result = function(*args, **kwargs)
        for each in tensors_in(result) if there else ():
            storage_of(each).away = True
        return result

    def moved(self, function, args, kwargs):
        places = [HOST] if function.__name__ == "cpu" else []
        for given in (*args[1:], kwargs.get("device")):
            if isinstance(given, Tensor):
                places.append(DEVICE if is_away(given) else HOST)
            elif isinstance(given, str | torch.device):
                places.append(torch.device(given))
        there = places[0] == DEVICE if places else is_away(args[0])
        result = function(*args, **kwargs)
        if there != is_away(args[0]):
            self.waits += not (there and kwargs.get("non_blocking"))
            result = result.clone()
        elif result.dtype == args[0].dtype and not {"memory_format", "copy"} & set(kwargs):
            return args[0]
        storage_of(result).away = there
        return result


@contextmanager
def pretending():
    """Trainers of one device, and `predict`, take it."""
    root = property(lambda _: DEVICE, lambda *_: None)
    with (
        patch.object(SingleDeviceStrategy, "root_device", root),
        patch("rp2f.cli.predict._device", lambda _: DEVICE),
        patch("rp2f.training.announce.if_slow"),  # it would time this as a CPU
        Accelerator() as device,
    ):
        yield device


def refuse(name, condition):
    if condition:
        raise AssertionError(f"{name} mixes the device with the host.")


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def storage_of(tensor):
    return torch.func.debug_unwrap(tensor).untyped_storage()


def is_away(tensor):
    return getattr(storage_of(tensor), "away", False)
