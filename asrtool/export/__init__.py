"""Writing a model for other programs: as ONNX graphs, or back in transformers' format."""
