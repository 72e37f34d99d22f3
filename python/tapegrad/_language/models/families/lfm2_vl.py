"""LFM2-VL, whose text model is LFM2."""

from ..layers import Tower

TOWER = Tower("lfm2_vl", "lfm2", ("vision_tower", "multi_modal_projector"), idle=("tie_embedding",))
