"""Weights and inputs in float32."""

from perfbot.variants.torch_support.dtypes import Dtype

variant = Dtype("fp32")
