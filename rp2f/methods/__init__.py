"""Learning methods. The names exported here are the `class_path`s of stored configurations."""

from rp2f.methods.abd import ABD
from rp2f.methods.adam_nscl import AdamNSCL
from rp2f.methods.base import Method
from rp2f.methods.baselines import Finetune, Frozen, Joint
from rp2f.methods.clser import CLSER
from rp2f.methods.cofima import CoFiMA
from rp2f.methods.dcpoc import DCPOC
from rp2f.methods.der import DER
from rp2f.methods.eft import EFT
from rp2f.methods.er import ER, ERACE
from rp2f.methods.fas import FAS
from rp2f.methods.fused_adapters import FusedAdapters
from rp2f.methods.gem import GEM
from rp2f.methods.gpm import GPM
from rp2f.methods.icarl import ICaRL
from rp2f.methods.lwf import LwF
from rp2f.methods.lwf_single import LwFSingle
from rp2f.methods.lwm import LwM
from rp2f.methods.mas import MAS
from rp2f.methods.mind import MIND
from rp2f.methods.muc import MUC
from rp2f.methods.oewc import OnlineEWC
from rp2f.methods.optimizers import SteppedSGD
from rp2f.methods.owm import OWM
from rp2f.methods.pass_ import PASS
from rp2f.methods.phase import Phase
from rp2f.methods.praka import PRAKA
from rp2f.methods.ranpac import RanPAC
from rp2f.methods.rp2f import RP2F
from rp2f.methods.si import SI
from rp2f.methods.simplecil import SimpleCIL

__all__ = [
    "ABD", "CLSER", "DCPOC", "DER", "EFT", "ER", "ERACE", "FAS", "GEM", "GPM", "MAS", "MIND", "MUC",
    "OWM", "PASS", "PRAKA", "RP2F", "SI", "AdamNSCL", "CoFiMA", "Finetune", "Frozen",
    "FusedAdapters", "ICaRL", "Joint", "LwF", "LwFSingle", "LwM", "Method", "OnlineEWC", "Phase",
    "RanPAC", "SimpleCIL", "SteppedSGD",
]  # fmt: skip
