"""Operators of ours that ONNX Runtime's docs/OperatorKernels.md lists for the CUDA provider at opset 17."""

import onnx

CUDA_OPERATORS = {
    *("Add", "AveragePool", "BatchNormalization", "Cast", "Concat", "ConstantOfShape", "Conv", "Div"),
    *("DequantizeLinear", "Expand", "Flatten", "Gather", "Gemm", "GlobalAveragePool", "Identity", "LSTM"),
    *("MatMul", "MaxPool", "Mul", "Pad", "QuantizeLinear", "ReduceMax", "ReduceMean", "Relu", "Reshape"),
    *("ScatterND", "Shape", "Slice", "Softmax", "Split", "Squeeze", "Sub", "Transpose", "Unsqueeze"),
}


def unsupported_operators(model):
    """Constants become weights as a graph is loaded. CUDA dequantises no 32-bit integers."""
    wide = {tensor.name for tensor in model.graph.initializer if tensor.data_type == onnx.TensorProto.INT32}
    return {
        node.op_type
        for node in model.graph.node
        if node.domain
        or node.op_type not in {*CUDA_OPERATORS, "Constant"}
        or (node.op_type == "DequantizeLinear" and node.input[0] in wide)
    }
