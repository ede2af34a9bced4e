"""Learning methods. The names exported here are the `class_path`s of stored configurations."""

from rp2f.methods.base import Method
from rp2f.methods.bounds import Finetune, Joint
from rp2f.methods.frozen import Frozen
from rp2f.methods.rp2f import RP2F

__all__ = ["RP2F", "Finetune", "Frozen", "Joint", "Method"]
