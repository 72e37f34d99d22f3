"""Ministral 8B: transformers' name for a Mistral that has `layer_types`."""

from .mistral import MinistralConfig, Mistral


class Ministral(Mistral):
    model_type, class_name, config_class = "ministral", "MinistralForCausalLM", MinistralConfig
