"""Weights and inputs in float16."""

from perfbot.variants.torch_support.dtypes import Dtype

variant = Dtype("fp16")
