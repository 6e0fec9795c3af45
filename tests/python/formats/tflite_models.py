"""TFLite models written through LiteRT's own schema, for what its converter does not produce."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


def index_vector(values, dtype):
    kind = {np.int32: "Int32Vector", np.uint16: "Uint16Vector", np.uint8: "Uint8Vector"}[dtype]
    vector = getattr(schema, kind + "T")()
    vector.values = np.array(values, dtype)
    return getattr(schema.SparseIndexVector, kind), vector


def level(size=0, segments=None, indices=None, dtype=np.int32):
    result = schema.DimensionMetadataT()
    result.denseSize = size
    if segments is not None:
        result.format = schema.DimensionType.SPARSE_CSR
        result.arraySegmentsType, result.arraySegments = index_vector(segments, dtype)
        result.arrayIndicesType, result.arrayIndices = index_vector(indices, dtype)
    return result


class Model:
    def __init__(self):
        self.root = schema.ModelT()
        self.root.version, self.root.operatorCodes, self.root.metadata = 3, [], []
        self.root.buffers, self.root.subgraphs = [schema.BufferT()], []
        self.begin_subgraph()

    def begin_subgraph(self):
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators = [], []
        self.graph.inputs, self.graph.outputs = [], []
        self.root.subgraphs.append(self.graph)

    def add_buffer(self, content):
        self.root.buffers.append(schema.BufferT())
        self.root.buffers[-1].data = np.frombuffer(content, np.uint8)
        return len(self.root.buffers) - 1

    def add(self, name, values=None, *, shape=None, type=None, scale=None, zero_point=None, axis=0):
        tensor = schema.TensorT()
        tensor.name = name
        tensor.shape = list(values.shape if shape is None else shape)
        tensor.type = getattr(schema.TensorType, type or values.dtype.name.upper())
        if values is not None:
            tensor.buffer = self.add_buffer(
                values if isinstance(values, bytes) else values.tobytes()
            )
        if scale is not None:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = scale, zero_point
            tensor.quantization.quantizedDimension = axis
        self.graph.tensors.append(tensor)
        return tensor

    def add_sparse(self, name, matrix, block=(1, 1), index_type=np.int32):
        """Rows of blocks are dense, and list the blocks that are not all zero."""
        rows, columns = (size // step for size, step in zip(matrix.shape, block, strict=True))
        blocks = matrix.reshape(rows, block[0], columns, block[1]).swapaxes(1, 2)
        kept = blocks.any(axis=(2, 3))
        tensor = self.add(name, blocks[kept], shape=matrix.shape)
        blocked = [axis for axis in (0, 1) if block[axis] > 1]
        tensor.sparsity = schema.SparsityParametersT()
        tensor.sparsity.traversalOrder = list(range(2 + len(blocked)))
        tensor.sparsity.blockMap = blocked
        segments = [0, *kept.sum(axis=1).cumsum()]
        tensor.sparsity.dimMetadata = [
            level(rows),
            level(0, segments, kept.nonzero()[1], index_type),
            *(level(block[axis]) for axis in blocked),
        ]
        return tensor

    def add_operator(self, builtin, inputs=(), outputs=(), custom=None, version=1):
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, builtin)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.customCode, code.version = custom, version
        operator.opcodeIndex = len(self.root.operatorCodes)
        operator.inputs = [self.graph.tensors.index(tensor) for tensor in inputs]
        operator.outputs = [self.graph.tensors.index(tensor) for tensor in outputs]
        self.root.operatorCodes.append(code)
        self.graph.operators.append(operator)
        self.graph.outputs += operator.outputs

    def save(self, path):
        builder = flatbuffers.Builder()
        builder.Finish(self.root.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())
        return path
