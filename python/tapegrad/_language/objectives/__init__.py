"""What training minimises. The kind of data chooses one."""

from .dpo import DPO
from .next_token import NextToken
from .objective import Objective

__all__ = ["DPO", "NextToken", "Objective"]
