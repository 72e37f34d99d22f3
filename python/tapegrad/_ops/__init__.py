"""The functions on tensors, under PyTorch's signatures. `Tensor` adopts them as its methods."""
