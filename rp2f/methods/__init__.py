"""Learning methods. The names exported here are the `class_path`s of stored configurations."""

from rp2f.methods.base import Method
from rp2f.methods.bounds import Finetune, Joint
from rp2f.methods.distillation.lwf import LwF
from rp2f.methods.distillation.lwm import LwM
from rp2f.methods.frozen import Frozen
from rp2f.methods.isolation.dcpoc import DCPOC
from rp2f.methods.isolation.eft import EFT
from rp2f.methods.isolation.fas import FAS
from rp2f.methods.isolation.mind import MIND
from rp2f.methods.muc import MUC
from rp2f.methods.optimizers import SteppedSGD
from rp2f.methods.penalty.oewc import OnlineEWC
from rp2f.methods.penalty.si import SI
from rp2f.methods.phase import Phase
from rp2f.methods.pretrained.cofima import CoFiMA
from rp2f.methods.pretrained.fused_adapters import FusedAdapters
from rp2f.methods.pretrained.ranpac import RanPAC
from rp2f.methods.pretrained.simplecil import SimpleCIL
from rp2f.methods.projection.adam_nscl import AdamNSCL
from rp2f.methods.projection.gem import GEM
from rp2f.methods.projection.gpm import GPM
from rp2f.methods.projection.owm import OWM
from rp2f.methods.prototypes.pass_ import PASS
from rp2f.methods.prototypes.praka import PRAKA
from rp2f.methods.regularisers.lwf_single import LwFSingle
from rp2f.methods.regularisers.mas import MAS
from rp2f.methods.replay.abd import ABD
from rp2f.methods.replay.clser import CLSER
from rp2f.methods.replay.der import DER
from rp2f.methods.replay.er import ER, ERACE
from rp2f.methods.replay.icarl import ICaRL
from rp2f.methods.rp2f import RP2F

__all__ = [
    "ABD", "CLSER", "DCPOC", "DER", "EFT", "ER", "ERACE", "FAS", "GEM", "GPM", "MAS", "MIND", "MUC",
    "OWM", "PASS", "PRAKA", "RP2F", "SI", "AdamNSCL", "CoFiMA", "Finetune", "Frozen",
    "FusedAdapters", "ICaRL", "Joint", "LwF", "LwFSingle", "LwM", "Method", "OnlineEWC", "Phase",
    "RanPAC", "SimpleCIL", "SteppedSGD",
]  # fmt: skip
