merge_method: dare_ties
base_model: a
slices:
- sources: [{model: a, layer_range: [0, 2]}, {model: b, layer_range: [0, 2]}]
- sources: [{model: a, layer_range: [0, 2]}, {model: b, layer_range: [0, 2]}]
parameters: {density: 0.5, weight: [{filter: q, value: 1}, {value: 2}], lambda: 2}
