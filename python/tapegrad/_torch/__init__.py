"""The modules of a `torch` that is tapegrad. `_standin` gives them to a whole process, and `private` to one library."""

VERSION = "2.13.0+tapegrad"
