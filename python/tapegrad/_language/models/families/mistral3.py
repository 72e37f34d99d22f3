"""Mistral Small 3.1 and 3.2, and Ministral 3: a `mistral` or a `ministral3` beside a vision tower."""

from ..layers import Tower

TOWER = Tower("mistral3", "mistral", ("vision_tower", "multi_modal_projector"))
