"""Adapters: LoRA and its variants, fully trained modules, and the format of peft."""
