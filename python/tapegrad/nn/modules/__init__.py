"""The layers, one file a family. `tapegrad.nn` exports them."""
