"""Weights and inputs in bfloat16."""

from perfbot.variants.torch_support.dtypes import Dtype

variant = Dtype("bf16")
