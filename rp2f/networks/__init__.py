"""Plain torch modules. The names exported here are public: stored configurations name them."""

from rp2f.networks.backbone import Backbone
from rp2f.networks.pretrained import Pretrained
from rp2f.networks.resnet import ResNet
from rp2f.networks.store import TensorStore

__all__ = ["Backbone", "Pretrained", "ResNet", "TensorStore"]
