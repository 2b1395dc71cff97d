"""A release as one ONNX graph, from a record's stored inputs to the shards' joint answer."""
