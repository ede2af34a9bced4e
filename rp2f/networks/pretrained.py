"""Feature extractors from timm and torchvision."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from rp2f.errors import InputError
from rp2f.networks.backbone import Backbone, Preprocessing
from rp2f.options.declaration import PRIVATE


class Pretrained(Backbone):
    """A timm or torchvision classifier without its last layer, and with its own preprocessing."""

    pretrained = True

    def __init__(
        self,
        name: str = "timm/resnet18.a1_in1k",
        weights: Annotated[str | None, PRIVATE] = None,
        freeze_batch_norm: bool = True,
    ) -> None:
        """
        Args:
            name: `timm/MODEL[.TAG]` or `torchvision/MODEL[.WEIGHTS]`.
            weights: A file with that model's weights, to start from instead of downloading them.
            freeze_batch_norm: Keep the pretrained statistics, scales and shifts of BatchNorm
                layers. Statistics taken from a few new images make the features worse.
        """
        library, _, model = name.partition("/")
        if library not in _LIBRARIES:
            raise InputError(f"backbone.name must begin with timm/ or torchvision/, unlike {name}.")
        source = _LIBRARIES[library](model)
        network, features, preprocessing = source.build()
        if freeze_batch_norm:
            from timm.layers import freeze_batch_norm_2d  # timm is slow to import

            network = freeze_batch_norm_2d(network)
        super().__init__(features)
        self.name, self.weights, self.source = name, weights, source
        self.network, self.preprocessing = network, preprocessing

    def load_pretrained(self) -> None:
        file = None if self.weights is None else Path(self.weights).expanduser()
        if file and not file.is_file():
            raise InputError(f"backbone.weights: there is no file {file}.")
        try:
            state = self.source.weights(file)
            self.network.load_state_dict({key: state[key] for key in self.network.state_dict()})
        except Exception as error:  # each library, HTTP client and file format has its own
            if file:
                raise InputError(f"{file} does not hold the weights of {self.name}.") from error
            cause = " ".join(str(error).split())[:200]
            raise InputError(
                f"Cannot download the weights of {self.name} ({cause}). "
                "Without a network, pass a copy of them as --backbone.weights."
            ) from error

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def forward_intermediates(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        network: Any = self.network
        if not hasattr(network, "forward_intermediates"):  # torchvision's have none
            return super().forward_intermediates(images)
        last, maps = network.forward_intermediates(images)
        return network.forward_head(last), maps[:-1]


class _Timm:
    def __init__(self, model: str) -> None:
        import timm

        known = timm.list_pretrained()
        # timm would also take hub addresses, which need the network whenever a checkpoint opens.
        _require_known("timm", model, [*known, *{name.partition(".")[0] for name in known}])
        self.model = model

    def build(self) -> tuple[nn.Module, int, Preprocessing]:
        import timm

        network = timm.create_model(self.model, num_classes=0)
        config = timm.data.resolve_model_data_config(network)
        preprocessing = Preprocessing(
            tuple(config["input_size"][1:]),
            min(1.0, config["crop_pct"]),
            config["interpolation"],
            tuple(config["mean"]),
            tuple(config["std"]),
        )
        with torch.no_grad():  # what timm's attributes say of this differs between architectures
            features = network.eval()(torch.zeros(1, *config["input_size"])).shape[1]
        return network.train(), features, preprocessing

    def weights(self, file: Path | None) -> dict[str, Tensor]:
        import timm

        if file:  # `create_model` would accept one that holds none of the model's weights
            return timm.models.load_state_dict(str(file), weights_only=True)
        return timm.create_model(self.model, pretrained=True, num_classes=0).state_dict()


class _Torchvision:
    def __init__(self, model: str) -> None:
        import torchvision

        known = {
            f"{name}{'' if tag == 'DEFAULT' else f'.{tag}'}": weights
            for name in torchvision.models.list_models(torchvision.models)
            for tag, weights in torchvision.models.get_model_weights(name).__members__.items()
        }
        _require_known("torchvision", model, list(known))
        self.architecture, self.chosen = model.partition(".")[0], known[model]

    def build(self) -> tuple[nn.Module, int, Preprocessing]:
        import torchvision

        preset = self.chosen.transforms()
        size = preset.crop_size[0]
        if self.architecture.startswith(("googlenet", "inception", "squeezenet")):
            raise InputError(
                f"torchvision/{self.architecture} does not end in one linear layer, which rp2f "
                "could replace. Choose another backbone.name."
            )
        options = {"image_size": size} if self.architecture.startswith("vit") else {}
        network = torchvision.models.get_model(self.architecture, **options)
        *_, (name, last) = (n for n in network.named_modules() if isinstance(n[1], nn.Linear))
        network.set_submodule(name, nn.Identity())
        preprocessing = Preprocessing(
            (size, size),
            min(1.0, size / preset.resize_size[0]),
            preset.interpolation.value,
            tuple(preset.mean),
            tuple(preset.std),
        )
        return network, last.in_features, preprocessing

    def weights(self, file: Path | None) -> dict[str, Tensor]:
        import torchvision

        if file:
            return torch.load(file, map_location="cpu", weights_only=True)
        return torchvision.models.get_model(self.architecture, weights=self.chosen).state_dict()


_LIBRARIES: dict[str, type[_Timm | _Torchvision]] = {"timm": _Timm, "torchvision": _Torchvision}


def _require_known(library: str, model: str, known: list[str]) -> None:
    if model not in known:
        close = get_close_matches(model, known, n=1)
        hint = f" Did you mean {library}/{close[0]}?" if close else ""
        raise InputError(f"backbone.name: {library} has no pretrained model {model}.{hint}")
