"""Learning methods. The names exported here are the `class_path`s of stored configurations."""

from rp2f.methods.base import Method
from rp2f.methods.bounds import Finetune, Joint
from rp2f.methods.frozen import Frozen
from rp2f.methods.muc import MUC
from rp2f.methods.regularisers.lwf_single import LwFSingle
from rp2f.methods.regularisers.mas import MAS
from rp2f.methods.rp2f import RP2F

__all__ = ["MAS", "MUC", "RP2F", "Finetune", "Frozen", "Joint", "LwFSingle", "Method"]
