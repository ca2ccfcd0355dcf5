"""The NG-RC feature map as a PyTorch module, with both passes in Rust. Needs the ``torch`` extra."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from ngrc import layers
from ngrc._extras import extra

with extra("torch"):
    import torch

__all__ = ["NGReservoir"]


def _array(tensor: torch.Tensor) -> Any:
    kept = tensor.dtype if tensor.dtype == torch.float32 else torch.float64
    return tensor.detach().to("cpu", kept).numpy(force=True)


class _Features(torch.autograd.Function):
    """The features of a series that starts with the delay buffer's rows."""

    @staticmethod
    def forward(ctx: Any, series: torch.Tensor, layer: layers.NGReservoir) -> torch.Tensor:
        array, lag = _array(series), layer.warmup_length
        rows, state = [array[:, lag:]], array[:, :lag].astype(float).reshape(len(array), lag * array.shape[2])
        (features,), _ = layer._model_for(rows).run(rows, "x", state, True)
        ctx.layer = layer
        ctx.save_for_backward(series)
        return torch.from_numpy(features).to(series)

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, None]:
        # Autograd records a backward pass only under create_graph, and would take this one for a constant.
        if torch.is_grad_enabled():
            raise RuntimeError(
                "ngrc.torch.NGReservoir has only first derivatives, so it cannot run backward with create_graph=True, "
                "as jvp, hessian and gradient penalties do; for those, write the features in torch operations"
            )
        (series,) = ctx.saved_tensors
        return torch.from_numpy(ctx.layer._native.backward(_array(series), _array(upstream))).to(series), None


class NGReservoir(torch.nn.Module):
    """:class:`ngrc.NGReservoir` for tensors that need gradients. It takes the same arguments.

    The result has the input's dtype and device, and is computed in float64 on the CPU. The delay buffer
    carries over between calls, but gradients stop at it. Only first derivatives are available:
    ``create_graph=True`` raises an error, and ``torch.func`` is not supported.

    Examples
    --------
    >>> x = torch.tensor([[3.0]], requires_grad=True)
    >>> NGReservoir(1, k=1, p=2)(x).sum().backward()
    >>> x.grad
    tensor([[7.]])
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.layer = layers.NGReservoir(*args, **kwargs)
        self.input_dim: int = self.layer.input_dim
        self.feature_dim, self.warmup_length = self.layer.feature_dim, self.layer.warmup_length

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """The features of ``x``, shaped ``(time,)``, ``(time, channels)`` or ``(batch, time, channels)``."""
        if not isinstance(x, torch.Tensor) or x.is_complex():
            got = "a numpy array" if isinstance(x, np.ndarray) else getattr(x, "dtype", type(x))
            raise TypeError(f"x must be a real tensor, got {got}; ngrc.NGReservoir takes arrays")
        batch = x[None, :, None] if x.ndim == 1 else x[None] if x.ndim == 2 else x
        if batch.ndim != 3 or batch.shape[2] != self.input_dim:
            raise ValueError(
                f"x has shape {tuple(x.shape)}; pass (batch, time, {self.input_dim}) or (time, {self.input_dim})"
            )
        batch = batch if batch.is_floating_point() else batch.to(torch.get_default_dtype())
        state = self.get_state()
        if state is None or len(state) != len(batch):
            state = batch.new_zeros(len(batch), self.warmup_length, self.input_dim)
        series = torch.cat([state.to(batch), batch], dim=1)
        features: torch.Tensor = cast(Any, _Features).apply(series, self.layer)
        self.set_state(series[:, batch.shape[1] :])
        return features if x.ndim == 3 else features[0]

    def feature_names(self) -> list[str]:
        """A name for each feature."""
        return self.layer.feature_names()

    def reset_state(self) -> None:
        """Forget the past. Call it between unrelated sequences."""
        self.layer.reset_state()

    def get_state(self) -> torch.Tensor | None:
        """A copy of the delay buffer, shaped ``(batch, warmup_length, input_dim)``, or None before any call."""
        state = self.layer.get_state()
        return None if state is None else torch.from_numpy(state)

    def set_state(self, state: torch.Tensor | None) -> None:
        """Go on from a state that :meth:`get_state` gave."""
        self.layer.set_state(_array(state) if isinstance(state, torch.Tensor) else state)

    def get_extra_state(self) -> str:
        """The settings, so that a checkpoint's weights cannot load beside other features."""
        return repr(self.layer)

    def set_extra_state(self, state: Any) -> None:
        """Refuse a checkpoint that was saved with other settings."""
        if state != self.get_extra_state():
            raise ValueError(f"the checkpoint was saved with {state}, but this is {self.layer!r}; build it as saved")

    def extra_repr(self) -> str:
        return repr(self.layer).partition("(")[2][:-1]
