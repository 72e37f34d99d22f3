"""The causal models that have no family here. They run through transformers' own code, with tapegrad as its `torch`."""
