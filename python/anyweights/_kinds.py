"""The numbers by which the library's `Value` tells the kinds of a node apart."""

import collections

TENSOR, PARAMETER, NUMPY_ARRAY, NUMPY_SCALAR = range(4)

# Of these, the kind is the index.
BLOBS = (bytes, bytearray)
LISTS = (list, tuple, set, frozenset)
MAPPINGS = (dict, collections.OrderedDict, collections.Counter)
DICT, ORDERED, COUNTER = range(len(MAPPINGS))
