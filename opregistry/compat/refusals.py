"""What stands in for the parts of an old API that are not covered."""

from __future__ import annotations

import re
from abc import ABCMeta
from collections.abc import Callable
from typing import Any, NoReturn

from opregistry import Error, UnsupportedError

_PORT = "To train, port the model with `opregistry port MODEL --to torch`."
_EXPORT = "Where {} is installed, export the network with {}, and load that with {}."
# The first pattern that matches a call's name gives the way forward.
_ADVICE = {
    r"(?i)optimi[sz]er|trainer|grad|backward|loss|metric|\.fit|\.update|kvstore|lr_|train|record$": _PORT,
    r"^mxnet\.(numpy|util)": "Use mxnet.nd, or NumPy itself.",
    r"^mxnet\.(io|recordio|image|gluon\.data)": "Make the batch with NumPy, for mxnet.nd.array.",
    r"^mxnet\.contrib\.onnx|^(mxnet|paddle|caffe2\.python)\.onnx": "`opregistry port` writes ONNX, and "
    "opregistry.load reads it.",
    r"^mxnet\.(gluon|rnn)": _EXPORT.format("MXNet", "net.export(PREFIX)", "gluon.SymbolBlock.imports"),
    r"^paddle\.(io|reader|dataset|vision\.(transforms|datasets))": "Make the batch with NumPy.",
    r"^paddle\.(nn\.[A-Z]|static|vision\.models|jit|(fluid|base)\.(layers|dygraph|nets))": _EXPORT.format(
        "Paddle", "paddle.jit.save or save_inference_model", "paddle.jit.load or paddle.inference"
    ),
    r"^caffe2\.python\.(brew|model_helper|cnn)": "Where Caffe2 is installed, save the net and its init net, "
    "and run those with workspace.Predictor. core.Net builds a net from operators.",
    r"": "opregistry.lookup(NAME) gives the operator behind a name, to call on NumPy arrays.",
}

# Programs make these at import, as default arguments, so it is only their use that is refused.
_DESCRIPTIONS = re.compile(r"\.((initializer|regularizer|lr_scheduler)\.[A-Z]\w*|ParamAttr|InputSpec)$")


class FrameworkError(Error, RuntimeError):
    """Programs catch the old frameworks' failures as RuntimeError."""


class NotCoveredError(UnsupportedError, NotImplementedError):
    """The old API has this call, and opregistry does not serve it."""


class _NoAttributeError(UnsupportedError, AttributeError):
    """It is an AttributeError too, so that `hasattr` gives False."""


def _message(call: str, advice: str = "") -> str:
    advice = advice or next(text for pattern, text in _ADVICE.items() if re.search(pattern, call))
    return f"{call} is not covered by opregistry, which serves the old APIs for inference. {advice}"


def refuse(call: str, advice: str = "") -> NoReturn:
    raise NotCoveredError(_message(call, advice))


def no_attribute(owner: str, name: str, advice: str = "") -> AttributeError:
    """For the `__getattr__` of a class that has fewer members than the original."""
    if name.startswith("_"):
        return AttributeError(f"{owner} has no attribute {name!r}")
    return _NoAttributeError(_message(f"{owner}.{name}", advice))


def refusing(call: str, advice: str = "") -> Callable[..., NoReturn]:
    return lambda *args, **kwargs: refuse(call, advice)


def ignoring(*args: Any, **kwargs: Any) -> None:
    """For a call that changes no result here."""


def always(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


class _Placeholder(ABCMeta):
    _stands_for: str

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if not _DESCRIPTIONS.search(cls._stands_for):
            refuse(cls._stands_for)
        return _Placeholder(cls.__name__, (), {"_stands_for": f"{cls._stands_for}()"})

    def __getattr__(cls, name: str) -> NoReturn:
        raise no_attribute(cls._stands_for, name)


def placeholder(module: str, name: str) -> type:
    """Programs import, subclass and name much that inference never calls. Only a call is refused."""
    return _Placeholder(name, (), {"_stands_for": f"{module}.{name}", "__module__": module})
